"""Declared results: checked, collected, and never half there."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.harness import LOCAL, ApiError, until


def outcome(daemon, job):
    view = daemon.ended(job)
    return view["state"], view["reason"]


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def test_success_needs_each_result_to_be_new(daemon, here):
    for name in ("stale", "rewritten", "old/1.png", "kept/a"):
        (here / name).parent.mkdir(exist_ok=True)
        (here / name).write_text("old")
    good, bad = ("succeeded", None), ("failed", "missing-output")
    cases = [
        ("echo >new", ["new"], good),
        ("true", ["absent"], bad),
        ("echo >one", ["one", "two"], bad),
        ("true", ["stale"], bad),
        ("printf old >rewritten", ["rewritten"], good),
        ("true", ["old/*.png"], bad),
        ("echo >kept/a", ["kept"], good),
        ("mkdir d; echo >'d/x y.png'", ["d/*.png"], good),
        ("echo >'a[1]'", ["a[1]"], good),
        ("ln -s nowhere dangling", ["dangling"], bad),
        ("echo >failed; exit 3", ["failed"], ("failed", "exit")),
    ]
    jobs = [daemon.submit(shell, cwd=str(here), creates=creates) for shell, creates, _ in cases]
    assert [outcome(daemon, job) for job in jobs] == [expected for *_, expected in cases]
    assert "still the one from before" in daemon.show(jobs[3])["message"]
    assert (here / "stale").read_text() == "old"


def test_an_automatic_retry_keeps_what_was_made_and_a_manual_one_does_not(daemon, here):
    shell = "case $JOBD_ATTEMPT in 1) echo >a;; 2) echo >b;; esac"
    job = daemon.submit(shell, cwd=str(here), creates=["a", "b"], retries=1, retry_delay="0s")
    assert (outcome(daemon, job), daemon.show(job)["attempt"]) == (("succeeded", None), 2)
    daemon.act(job, "retry")
    assert outcome(daemon, job) == ("failed", "missing-output")


def test_results_are_collected_and_merged_before_dependents_and_clean_up(make_daemon, here):
    daemon = make_daemon(cleanup={"succeeded": "0s"}).start()
    (here / "frames").mkdir()
    (here / "frames/old").write_text("old")
    (here / "in.csv").write_text("in")
    original = (here / "in.csv").stat().st_ino
    shell = "mkdir -p frames deep/er; echo $JOBD_INDEX | tee frames/$JOBD_INDEX $JOBD_INDEX.csv"
    shell += " >deep/er/$JOBD_INDEX; chmod 750 deep/er/*; echo >junk; mkfifo frames/pipe"
    creates, inputs = ["frames/", "*.csv", "deep/er/{index}"], [str(here / "in.csv")]
    jobs = daemon.submit(shell, array="1-2", creates=creates, inputs=inputs, submit_dir=str(here))
    after = daemon.submit("cat 2.csv", after=jobs, inputs=[str(here / "2.csv")])

    assert outcome(daemon, after) == ("succeeded", None)
    assert daemon.logs(after) == "2\n"
    made = {
        form.format(n): f"{n}\n" for n in "12" for form in ("frames/{}", "{}.csv", "deep/er/{}")
    }
    assert files_in(here) == {"frames/old": "old", "in.csv": "in", **made}
    assert (here / "in.csv").stat().st_ino == original
    assert (here / "deep/er/1").stat().st_mode & 0o777 == 0o750
    daemon.reach(jobs[0], workdir_state="removed")


@pytest.mark.parametrize("creates", ["tree", "."])
def test_an_input_that_the_job_left_alone_does_not_undo_an_edit(daemon, here, creates):
    (tree := here / "tree").mkdir()
    for name in ("edited", "rewritten"):
        (tree / name).write_text("old")
    shell = f"printf new >{tree}/edited; printf own | tee tree/rewritten >tree/made"
    job = daemon.submit(shell, inputs=[str(tree)], creates=[creates], collect_to=str(here))
    assert outcome(daemon, job) == ("succeeded", None)
    assert files_in(tree) == {"edited": "new", "rewritten": "own", "made": "own"}


def test_inputs_are_copied_again_until_the_job_has_run_or_when_asked(make_daemon, here):
    daemon = make_daemon(backends={"here": LOCAL | {"cpus": 1}}).start()
    (source := here / "in").write_text("1")
    daemon.reach(blocker := daemon.submit("sleep 600"), state="running")
    daemon.reach(job := daemon.submit("cat in", inputs=[str(source)]), state="queued")
    daemon.act(job, "hold")
    daemon.reach(job, state="held")
    daemon.act(blocker, "cancel")
    seen = []
    for text, operation, options in (
        ("2", "release", {}),
        ("3", "retry", {}),
        ("4", "retry", {"refresh": True}),
    ):
        source.write_text(text)
        answer = daemon.api(
            "POST", f"/v1/jobs/{operation}", {"select": {"ids": str(job)}, **options}
        )
        daemon.ended(job)
        seen.append((daemon.logs(job), "keeps its old copy" in str(answer)))
    assert seen == [("2", False), ("2", True), ("4", False)]


def test_what_cannot_be_collected_is_kept(make_daemon, here):
    daemon = make_daemon(cleanup={"failed": "0s"}).start()
    (here / "out").mkdir()
    job = daemon.submit("echo work >out", creates=["out"], collect_to=str(here), retries=2)
    early = daemon.submit("true", creates=["out"], collect_to="/dev/null/x")
    assert outcome(daemon, job) == ("failed", "not-collected")
    assert (outcome(daemon, early), daemon.show(early)["started_at"]) == (
        ("failed", "rejected"),
        None,
    )
    view = daemon.show(job)
    assert (view["attempt"], view["workdir_state"], view["keep"]) == (1, "kept", True)
    assert (Path(view["workdir"], "out").read_text(), os.listdir(here)) == ("work\n", ["out"])


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"creates": ["../x"]}, "outside the directory"),
        ({"collect_to": "/tmp"}, "--creates"),
        ({"creates": ["x"], "cwd": "/tmp", "array": "1-2"}, "put {index} in its name"),
    ],
)
def test_results_that_make_no_sense_are_refused(daemon, spec, words):
    with pytest.raises(ApiError, match=words):
        daemon.submit("true", **spec)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("cannot mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_and_a_crash_lose_nothing(make_daemon, small_disk):
    daemon = make_daemon(cleanup={"succeeded": "0s", "cancelled": "0s"}).start()
    (small_disk / "big").write_text("old")
    shell = "mkdir tree; head -c 2000000 /dev/urandom | tee big >tree/big; cksum <big"
    job, cancelled = (
        daemon.submit(shell, creates=[name], collect_to=str(small_disk)) for name in ("big", "tree")
    )
    after = daemon.submit("true", after=job)
    for each in (job, cancelled):
        until(lambda each=each: "No space left" in (daemon.show(each)["message"] or ""))
    assert [daemon.show(job)[name] for name in ("state", "reason")] == ["finishing", "collecting"]
    assert ((small_disk / "big").read_text(), (small_disk / "tree").exists()) == ("old", False)

    daemon.act(cancelled, "cancel")
    view = daemon.reach(cancelled, state="cancelled")
    daemon.kill()
    subprocess.run(["mount", "-o", "remount,size=10m", small_disk], check=True)
    daemon.start()

    assert outcome(daemon, after) == ("succeeded", None)
    with (small_disk / "big").open() as big:
        assert subprocess.check_output("cksum", stdin=big, text=True) == daemon.logs(job)
    assert (os.listdir(small_disk), daemon.show(job)["attempt"]) == (["big"], 1)
    assert Path(view["workdir"], "tree/big").stat().st_size == 2_000_000
