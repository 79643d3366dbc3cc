"""A far agent that freezes just after a look at its fence, and thaws under a later link."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from jobd.host import agent
from jobd.jobdirs import attrs, copying, inputs, markers, prepare, removal
from jobd.jobdirs.prepare import Preparation
from jobd.jobdirs.records import Inspection, Transfer

NOTE = "frame=2\n"


@pytest.fixture
def freeze(layout, monkeypatch):
    """At that call of that function, the next link takes over and `meanwhile` happens."""
    (fence := Path(layout.root, ".links/hpc/old")).mkdir(parents=True)
    monkeypatch.setattr(agent._Channel, "fence", str(fence))
    monkeypatch.setattr(agent, "check_fence", lambda: None)  # Or it would end this process.
    for module in (prepare, removal):
        monkeypatch.setattr(module, "check_fence", lambda: None)

    def at(module, name, meanwhile, call=1):
        function, calls = getattr(module, name), []

        def late(*arguments):
            calls.append(arguments)
            if len(calls) == call:
                fence.rmdir()
                meanwhile()
            return function(*arguments)

        monkeypatch.setattr(module, name, late)

    yield at
    assert not fence.exists()


@pytest.fixture
def workdir(layout):
    prepare.prepare(layout, "t", [Preparation(1)], {})
    return Path(layout.workdir(1))


@pytest.mark.parametrize("files", [0, 1])
def test_a_late_removal_leaves_the_directory_of_the_retried_job(layout, workdir, freeze, files):
    def retry():
        shutil.rmtree(workdir)
        workdir.mkdir()

    if files:
        (workdir / "file").touch()
    freeze(removal, "progress", retry, call=1 + files)
    removal.remove(layout, [removal.Removal(1, removal.identify(str(workdir)))])
    assert workdir.is_dir()


def test_a_late_removal_leaves_the_attributes_of_the_retried_job(layout, workdir, freeze):
    (path := Path(layout.attrs(1))).touch()
    freeze(removal, "progress", lambda: path.write_text(NOTE))
    removal.discard_attrs(layout, [1])
    assert path.read_text() == NOTE


@pytest.mark.parametrize("by", ["prepare", "inspect"])
def test_old_attributes_are_not_laid_over_those_of_a_running_job(layout, workdir, freeze, by):
    path, old = Path(layout.attrs(1)), {"frame": "1"}
    freeze(attrs, "replace_file", lambda: path.write_text(NOTE))
    if by == "inspect":
        markers.inspect(layout, [Inspection(job=1, token="t", set_attrs=old)])
    else:
        with suppress(FileNotFoundError):
            prepare.prepare(layout, "t", [Preparation(1, attrs=old)], {})
    assert path.read_text() == NOTE


def test_a_purged_job_directory_is_not_made_again_without_its_claim(layout, workdir, freeze):
    job_dir = Path(layout.job_dir(1, "t"))
    freeze(prepare, "check_fence", job_dir.rmdir)
    with suppress(FileNotFoundError):
        prepare.prepare(layout, "t", [Preparation(1)], {})
    assert not job_dir.exists()


def test_a_late_copy_leaves_what_the_job_has_made_of_its_input(layout, workdir, freeze, tmp_path):
    (source := tmp_path / "state").write_text("as it was given")
    freeze(copying.Copier, "_copy", lambda: (workdir / "state").write_text(NOTE))
    transfer = Transfer(job=1, token="t", cwd=None, inputs=(os.fspath(source),), renews=True)
    [answer] = inputs.stage(layout, [transfer])
    assert (workdir / "state").read_text() == NOTE
    assert f"{workdir}/state" in answer.message.replace("\\'", "'")


def test_an_agent_whose_step_fails_at_the_fence_exits(tmp_path):
    (fence := tmp_path / "old").mkdir()
    program = f"""
import os
from jobd.host import agent

def step():
    os.rmdir({str(fence)!r})
    os.mkdir(agent.fenced({str(tmp_path / "late")!r}))

agent._Channel.fence, agent._find = {str(fence)!r}, lambda *_: (step, [])
agent._answer(agent.Call("", "", b"\\x90"))
print("it lives on")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr, os.listdir(tmp_path)) == (1, "", "", [])
