"""What the frame gives a command: its variables, umask, limits and files."""

import os
import resource
import stat
import subprocess
from pathlib import Path

import pytest

from jobd.drivers.descriptions import Template
from jobd.jobdirs import frame
from tests.jobdirs.support import PATH, environment_of

pytestmark = pytest.mark.usefixtures("_each_shell")

LIMITS = {
    "as": 8 << 30, "core": 1 << 20, "cpu": 900, "data": 4 << 30, "fsize": 3 << 20,
    "memlock": 32 << 10, "nofile": 300, "nproc": 3000, "rss": 2 << 30, "stack": -1,
}  # fmt: skip


def limits_of(attempt):
    """Soft and hard, by the kernel's names."""
    rows = attempt.stdout.read_text().splitlines()[1:]
    return {row[4:26].strip(): tuple(row[26:68].split()) for row in rows}


def test_a_prologs_variables_win_over_the_submitters(frames, tmp_path):
    (tmp_path / "tool").symlink_to("/usr/bin/env")
    before = {"PATH": PATH, "SAME": "daemon", "SET": "daemon", "AFTER": "a", "AROUND": "a"}
    node = before | {
        "PATH": f"{tmp_path}:{PATH}", "SET": "site", "AFTER": "a:/site", "AROUND": "/x:a:/y",
        "TMPDIR": "/scratch/7", "OWN": "site", "LD_LIBRARY_PATH": "/site", "LIST": "/site:",
        "TEXT": "two\nINSIDE=lines",
    }  # fmt: skip
    mine = dict.fromkeys([*node, "INSIDE"], "/mine")
    attempt = frames.attempt(
        "tool", "-0", shared=mine, env={"OWN": "own"}, settings={"baseline": before}
    )
    assert attempt.run(**node) == 0
    seen = environment_of(attempt)
    assert {name: seen[name] for name in mine} == {
        "PATH": f"{tmp_path}:/mine", "SAME": "/mine", "SET": "site", "AFTER": "/mine:/site",
        "AROUND": "/x:/mine:/y", "TMPDIR": "/scratch/7", "OWN": "own",
        "LD_LIBRARY_PATH": "/site:/mine", "LIST": "/site:/mine", "TEXT": "two\nINSIDE=lines",
        "INSIDE": "/mine",
    }  # fmt: skip


@pytest.mark.parametrize(("padding", "winner"), [("", "site"), ("x" * 70_000, "mine")], ids=len)
def test_so_do_those_of_a_backends_prologue_unless_they_are_too_many(frames, padding, winner):
    attempt = frames.attempt("/usr/bin/env", "-0", shared={"SET": "mine", "KEPT": "mine"})
    entry = frame.entry(frames.layout, attempt.token)
    text = Template("run.j2", None, "/").fill(
        entry, setup=[], prologue="export SET=site", epilogue=""
    )
    node = {"PATH": PATH, "KEPT": "node", "A": padding, "B": padding}
    subprocess.run([*frames.shell.split(), "-c", text], env=node, check=True)
    seen = environment_of(attempt)
    assert (seen["SET"], seen["KEPT"], seen.get("JOBD_BEFORE_PROLOGUE")) == (winner, "mine", None)
    assert "JOBD_PROLOGUE_AT" not in seen
    assert "\nprologue_at=" in (attempt.dir / ".STARTED").read_text()


@pytest.mark.parametrize("umask", [0o077, 0o002])
def test_the_umask_holds_for_the_users_files_and_not_for_jobds(frames, tmp_path, umask):
    out = tmp_path / "new/deeper/out"
    attempt = frames.attempt("touch", "made", stdout=str(out), makes_folders=True, umask=umask)
    assert attempt.run() == 0
    paths = attempt.workdir / "made", out, out.parent, attempt.stderr, attempt.dir / ".EXITED"
    modes = [stat.S_IMODE(path.stat().st_mode) for path in paths]
    assert modes == [0o666 & ~umask, 0o666 & ~umask, 0o777 & ~umask, 0o600, 0o600]


def test_soft_limits_arrive_in_their_own_units(frames):
    settings = {"limits": tuple(LIMITS)}
    attempt = frames.attempt("cat", "/proc/self/limits", limits=LIMITS, settings=settings)
    assert attempt.run() == 0
    seen = limits_of(attempt)
    names = (
        "address space", "core file size", "cpu time", "data size", "file size", "locked memory",
        "open files", "processes", "resident set", "stack size",
    )  # fmt: skip
    wanted = ["unlimited" if value < 0 else str(value) for value in LIMITS.values()]
    assert [seen[name][0] for name in names] == wanted


def test_hard_limits_and_the_systems_own_stay(frames):
    attempt = frames.attempt("cat", "/proc/self/limits", limits={"nofile": -1, "as": 8 << 30})
    assert attempt.run() == 0
    seen, hard = limits_of(attempt), str(resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    assert seen["open files"] == (hard, hard)
    assert seen["address space"][0] != str(8 << 30)


def test_input_comes_from_a_file_that_the_node_names(frames, tmp_path):
    (tmp_path / "in 7").write_text("fed\n")
    fed, hungry = (frames.attempt("cat", stdin=f"{tmp_path}/in {{env:N}}") for _ in range(2))
    assert (fed.run(N="7"), hungry.run(N="8")) == (0, 126)
    assert fed.stdout.read_text() == "fed\n"
    assert hungry.look().exit.error == f"cannot read the input file {tmp_path}/in 8"


def test_the_command_can_be_told_its_final_paths(frames, tmp_path):
    settings = {"path_variables": ("I", "O", "E"), "output_names": ("o{env:N}", "e{env:N}")}
    attempt = frames.attempt(
        "printenv", "I", "O", "E", stdout=str(tmp_path), shared={"O": "stale"}, settings=settings
    )
    assert attempt.run(N="7") == 0
    assert (tmp_path / "o7").read_text() == f"/dev/null\n{tmp_path}/o7\n{attempt.stderr}\n"


def test_a_missing_directory_is_not_made_for_the_sake_of_the_output(frames, tmp_path):
    cwd = tmp_path / "unmounted"
    attempt = frames.attempt("true", cwd=str(cwd), stdout=f"{cwd}/logs/out", makes_folders=True)
    assert attempt.run() == 126
    assert not cwd.exists()


@pytest.mark.parametrize("restarts", ["0", "1"])
def test_a_late_copy_leaves_the_users_file_alone(frames, tmp_path, restarts):
    out = tmp_path / "out"
    attempt = frames.attempt(
        "echo", "result", stdout=str(out), truncate=True, settings={"run_variable": "RESTARTS"}
    )
    attempt.run()
    first_exit = (attempt.dir / ".EXITED").read_text()
    assert attempt.run(RESTARTS=restarts) == (125 if restarts == "1" else 0)
    assert (out.read_text(), (attempt.dir / ".EXITED").read_text()) == ("result\n", first_exit)
    markers = attempt.look()
    assert (markers.claim.run, markers.requeued) == (0, restarts == "1")


def test_what_the_batch_system_said_is_passed_on_and_read(frames, tmp_path):
    (tmp_path / "said.7").write_text("stopped for preemption\n")
    said = {"messages": f"{tmp_path}/said.{{env:ID}}", "cause_command": "grep -o preemption"}
    attempt = frames.script("echo own >&2; exit 1", **said)
    attempt.run(ID="7")
    assert attempt.stderr.read_text() == "own\nstopped for preemption\n"
    assert attempt.look().exit.cause == "preemption"

    os.mkfifo(pipe := tmp_path / "pipe")
    attempt = frames.attempt("sh", "-c", "echo own >&2", stderr=str(pipe), settings=said)
    process = attempt.start(ID="7")
    with Path(pipe).open() as reader:
        assert reader.readline() == "own\n"
    assert process.wait(30) == 0
