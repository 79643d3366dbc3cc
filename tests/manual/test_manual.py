"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from jobd.config import Config
from jobd.wire.states import Reason, State

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def follow(page, home):
    """Types a page's commands as a new user, whose daemon starts by itself."""
    env = {"HOME": str(home), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = "trap 'jobd stop 2>/dev/null || :' EXIT\n" + "".join(blocks(ROOT / page, "sh"))
    done = subprocess.run(["sh", "-ec", script], env=env, cwd=home, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_first_jobs(tmp_path):
    shown = follow("docs/first-job.md", tmp_path)
    assert "hello from job 2" in shown
    assert "exited with code 1" in shown


def test_the_first_jobs_on_a_cluster(slurm, tmp_path):
    [settings] = blocks(ROOT / "docs/first-job.md", "toml")
    config = tmp_path / ".config/jobd/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text(f"{settings}env = {{ SLURM_CONF = '{slurm.env['SLURM_CONF']}' }}\n")
    assert "hello from job 2" in follow("docs/first-job.md", tmp_path)
    assert "greeting" in slurm.run("squeue", "--states=all", "--format=%j")


def test_the_results(tmp_path):
    follow("docs/results.md", tmp_path)
    assert (tmp_path / "count.txt").read_text() == "3\n"


def test_the_pipeline(tmp_path):
    follow("docs/pipelines.md", tmp_path)
    logs = tmp_path.glob(".local/state/jobd/jobs/*/logs/0/*.out")
    assert sorted(log.read_text() for log in logs) == ["merge\n", *["part\n"] * 8, "split\n"]


def test_the_sweep_and_its_rerun(tmp_path):
    shown = follow("docs/sweeps.md", tmp_path)
    assert "no such file: b.txt" in shown
    assert "1,4,3\n" in shown
    results = {path.name: path.read_text().strip() for path in (tmp_path / "out").iterdir()}
    assert results == {"007.txt": "2", "008.txt": "3", "009.txt": "1"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_settings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
    for text in blocks(page, "toml"):
        assert tomllib.loads(text)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_every_state_reason_and_table_is_explained():
    states, settings = ((ROOT / "docs" / n).read_text() for n in ("states.md", "configuration.md"))
    assert [word for word in (*State, *Reason) if f"`{word}`" not in states] == []
    assert [key for key in Config.__struct_fields__ if not re.search(rf"`\[*{key}", settings)] == []
