"""The examples in the README and on the pages for users run."""

from tests.manual.pages import ROOT, blocks


def test_the_readme(reader, tmp_path):
    reader.write("bin/pipx", "#!/bin/sh\n", mode="755")  # .ci/release tests installing.
    reader.type(f"cd {ROOT}")
    reader.follow("README.md")
    results = {path.stem: path.read_text() for path in (tmp_path / "sweep/out").iterdir()}
    assert results == {"S1": "2\n", "S2": "5\n", "S3": "8\n", "S4": "10.5\n"}


def test_the_first_jobs(reader):
    assert "hello from job 2" in reader.follow("docs/first-job.md")


def test_the_first_jobs_on_a_cluster(slurm, reader_on_slurm):
    reader_on_slurm.configure("docs/first-job.md")
    assert "hello from job 2" in reader_on_slurm.follow("docs/first-job.md")
    assert "greeting" in slurm.run("squeue", "--states=all", "--format=%j")


def type_examples(reader, page):
    """A page of rules has commands that go together, but its output is only illustration."""
    return "".join(map(reader.type, blocks(page, "sh")))


def test_the_results(reader, tmp_path):
    type_examples(reader, "docs/results.md")
    assert (tmp_path / "count.txt").read_text() == "3\n"


def test_the_pipeline(reader, tmp_path):
    type_examples(reader, "docs/pipelines.md")
    logs = tmp_path.glob(".local/state/jobd/jobs/*/logs/0/*.out")
    assert sorted(log.read_text() for log in logs) == ["merge\n", *["part\n"] * 8, "split\n"]


def test_the_sweep_and_its_rerun(reader, tmp_path):
    shown = type_examples(reader, "docs/sweeps.md")
    assert "no such file: b.txt" in shown
    assert "1,4,3\n" in shown
    results = {path.name: path.read_text().strip() for path in (tmp_path / "out").iterdir()}
    assert results == {"007.txt": "2", "008.txt": "3", "009.txt": "1"}
