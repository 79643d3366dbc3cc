import os
import subprocess
from pathlib import Path

import pytest

from jobd.jobdirs.inputs import stage
from jobd.jobdirs.prepare import Preparation, prepare
from jobd.jobdirs.records import Hindered, Ready, Staged, Transfer, Trouble


@pytest.fixture
def tree(tmp_path) -> Path:
    tree = tmp_path / "tree"
    (tree / "sub").mkdir(parents=True)
    (tree / "sub/data").write_text("data")
    (tree / "tool").write_text("#!/bin/sh\n")
    (tree / "tool").chmod(0o755)
    (tree / "link").symlink_to("sub/data")
    return tree


def prepare_with(layout, *inputs, token="t"):
    [staged] = stage(layout, [transfer(1, *inputs)])
    if not isinstance(staged, Staged):
        return staged
    return prepare(layout, token, [Preparation(1, bool(inputs))], {})[0]


def transfer(job, *inputs):
    return Transfer(job=job, token="t", cwd=None, inputs=tuple(map(str, inputs)))


def test_directories_and_scripts_are_made_private(layout):
    wanted = [Preparation(999), Preparation(1000, script="s")]
    answers = prepare(layout, "t", wanted, {"s": b"#!/bin/sh\necho hello\n"})

    assert prepare(layout, "t", wanted, {"s": b"#!/bin/sh\necho hello\n"}) == answers
    assert len({answer.identity for answer in answers}) == 2
    for job in (999, 1000):
        assert os.listdir(layout.workdir(job)) == []
        assert Path(layout.log(job, 1, "out")).parent.is_dir()
    assert subprocess.check_output([layout.script(1000, "t")]) == b"hello\n"
    assert [p for p in Path(layout.home).rglob("*") if p.stat().st_mode & 0o077] == []


def test_inputs_are_copied_once_for_all_attempts(layout, tree):
    first = prepare_with(layout, f"{tree}/", tree / "link")
    workdir = Path(layout.workdir(1))
    assert (workdir / "tree/sub/data").read_text() == "data"
    assert os.readlink(workdir / "tree/link") == "sub/data"
    assert os.access(workdir / "tree/tool", os.X_OK)
    assert not (workdir / "link").is_symlink()

    (workdir / "link").write_text("changed")
    (workdir / "tree/tool").unlink()

    assert prepare_with(layout, f"{tree}/", tree / "link", token="u") == first
    assert (workdir / "link").read_text() == "changed"
    assert not (workdir / "tree/tool").exists()


def test_a_half_done_copy_is_finished(layout, tree):
    prepare_with(layout, tree)
    staging = Path(layout.workdir(1)).rename(layout.staging(1))
    (staging / "tree/sub/data").write_text("da")
    (staging / "tree/tool").unlink()

    assert isinstance(prepare_with(layout, tree), Ready)

    assert Path(layout.workdir(1), "tree/sub/data").read_text() == "data"
    assert Path(layout.workdir(1), "tree/tool").exists()
    assert not staging.exists()


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        (["tree/missing"], "tree/missing: No such file"),
        (["tree"], "is not a file, a directory or a link"),
        (["tree/tool", "tool"], "have the same name"),
        (["."], "contains the job's own working directory"),
    ],
)
def test_a_bad_input_fails_its_own_job_alone(layout, tree, tmp_path, inputs, words):
    os.mkfifo(os.fsencode(tree) + b"/fifo\xff")
    bad = transfer(1, *(tmp_path / name for name in inputs))
    [trouble], [staged] = stage(layout, [bad]), stage(layout, [transfer(2, tree / "tool")])
    assert isinstance(trouble, Trouble)
    assert words.encode() in trouble.message.encode()
    assert not os.path.exists(layout.workdir(1))
    assert isinstance(staged, Staged)


def test_a_link_in_place_of_the_working_directory_is_trouble(layout, tree):
    prepare_with(layout)
    os.rmdir(layout.workdir(1))
    os.symlink(tree, layout.workdir(1))
    assert isinstance(prepare_with(layout, token="u"), Trouble)


def test_a_fault_of_jobs_dir_is_not_blamed_on_the_job(layout, tree):
    prepare(layout, "t", [Preparation(2)], {})
    Path(layout.staging(1)).touch()
    assert isinstance(hindered := prepare_with(layout, tree), Hindered)
    assert "Not a directory" in hindered.message
