"""`--container`, locally and on Slurm."""

import os
from contextlib import closing, suppress
from pathlib import Path

import pytest

from jobd.jobdirs import stamp
from jobd.jobdirs.layout import Layout
from tests.containers.conftest import PATH
from tests.harness import LOCAL, until
from tests.jobdirs.support import Frames, carrying

on_each_backend = pytest.mark.parametrize("backend", ["here", "cluster"])

SCRIPT = """#!/bin/sh -e
ls /etc/only-in-the-image
printf '%s\\n' "$PWD" "$1" "$GIVEN" >result
cat "$JOBD_WORKDIR/input" >>result
echo progress=50 >"$JOBD_ATTRS"
test -e "$JOBD_DIR/.STARTED"
exit 3
"""
RESISTING = """
readlink /proc/self/ns/mnt
setsid sh -c 'trap "" TERM; touch detached; sleep 600' &
trap 'sleep 0.2; unread; sleep 600' TERM
until [ -e detached ]; do sleep 0.05; done
echo ready
while :; do sleep 600 & wait; done
"""


def in_mount_namespace(namespace):
    found = []
    for link in Path("/proc").glob("[0-9]*/ns/mnt"):
        with suppress(OSError):
            found += [link.parts[2]] * (str(link.readlink()) == namespace)
    return found


def reserved(namespace):
    """While this is open, no other test's namespace can get the same number."""
    for pid in in_mount_namespace(namespace):
        with suppress(OSError):
            return open(f"/proc/{pid}/ns/mnt")
    raise AssertionError(f"nothing is in {namespace}")


@on_each_backend
def test_a_script_runs_in_the_image_with_its_folders_and_variables(
    shared, image, tmp_path, backend
):
    (cwd := tmp_path / 'odd, "name": é').mkdir()
    (cwd / "job.sh").write_text(SCRIPT)
    (cwd / "input").write_text("fed\n")
    (cwd / "tiny.sif").symlink_to(image)
    text = "a,b $HOME `id` 'c'"
    done = shared.jobd(
        "run", "--backend", backend, "--container=tiny.sif", f"--env=GIVEN={text}",
        "--input=input", "--script=job.sh", "--", text, cwd=cwd, status=3,
    )  # fmt: skip
    assert done.stdout == "/etc/only-in-the-image\n"
    assert (cwd / "result").read_text() == f"{cwd}\n{text}\n{text}\nfed\n"
    assert shared.jobs()[-1]["attrs"] == {"progress": "50"}


@on_each_backend
def test_a_cancel_is_confirmed_only_when_the_container_is_empty(shared, image, backend):
    job = shared.submit(
        RESISTING,
        backend=backend, container=str(image), base_env=shared.env, env={"TEST_RUN": str(image)},
    )  # fmt: skip
    until(lambda: "ready" in shared.logs(job), what=lambda: shared.logs(job, "stderr"))
    namespace = shared.logs(job).split()[0]
    assert len(in_mount_namespace(namespace)) > 2

    with reserved(namespace):
        shared.jobd("cancel", job)

        assert shared.show(job)["state"] == "cancelled"
        assert in_mount_namespace(namespace) == carrying(f"TEST_RUN={image}") == []
    # Slurm itself signals every process at once, and so takes the image away.
    assert backend == "cluster" or "saved" in shared.logs(job), shared.logs(job, "stderr")


def test_the_frame_needs_no_batch_system_to_empty_a_container(image, tmp_path):
    stamp.create(root := str(tmp_path / "jobs"), "stamp")
    with closing(Frames(Layout(root, "stamp", os.geteuid()))) as frames:
        attempt = frames.attempt(
            "apptainer", "exec", "--userns", str(image), "sh", "-c", RESISTING,
            shared={"PATH": PATH}, settings={"poll_interval": 0.05, "kill_grace": 5},
        )  # fmt: skip
        attempt.start()
        until(lambda: attempt.stdout.exists() and "ready" in attempt.stdout.read_text())
        with reserved(attempt.stdout.read_text().split()[0]):
            attempt.look(cancel=True)
            until(lambda: attempt.look().exit)
            namespace, _, last_words, *_ = attempt.stdout.read_text().split()
            assert (in_mount_namespace(namespace), last_words) == ([], "saved")


def test_gpus_are_passed_and_the_hosts_root_is_not(shared, image):
    line = "echo ${CUDA_VISIBLE_DEVICES-unset} $GPU_OPTION; test -e /etc/only-in-the-image"
    words = "run", "--backend=here", "--cwd=/", "--container", image
    with_gpu = shared.jobd(*words, "--gpus=1", "--", "sh", "-c", line)
    without = shared.jobd(*words, "--", "sh", "-c", line)
    assert (with_gpu.stdout, without.stdout) == ("3 given\n", "\n")


def test_what_is_missing_is_named(shared, image):
    refusal = shared.jobd("submit", "--container=nowhere.sif", "true", status=None)
    assert "cannot use the image" in refusal.stderr
    words = "run", "--backend=here", "--container"
    assert "/nowhere.sif" in shared.jobd(*words, "/nowhere.sif", "true", status=255).stderr
    done = shared.jobd(*words, image, "--env=PATH=/nowhere", "true", status=127)
    assert "neither apptainer nor singularity" in done.stderr


def test_the_runtime_gets_the_submitters_variables_unchanged(make_daemon, tmp_path):
    runtime = tmp_path / "runtime"
    runtime.write_text('#!/bin/sh\necho "$name $runtime $devices"\n')
    runtime.chmod(0o755)
    daemon = make_daemon(backends={"here": LOCAL | {"container_runtime": runtime}}).start()
    mine = {"name": "a", "runtime": "b", "devices": "c"}
    job = daemon.submit("true", container=str(tmp_path), base_env=mine)
    daemon.ended(job)
    assert daemon.logs(job) == "a b c\n"
