"""A real Apptainer, and an image that is built from this machine's busybox."""

import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.clusters.servers import SYSTEM_PATH, need, require
from tests.harness import LOCAL, Daemon

PATH = f"{SYSTEM_PATH}:/opt/jobd-apptainer/bin"


def output(*argv, **options):
    return subprocess.check_output(argv, text=True, **options)


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    require("of containers")
    runtime, busybox = need("apptainer", PATH), need("busybox")
    home = tmp_path_factory.mktemp("image")
    root = home / "root"
    for folder in ("bin", "etc", "tmp", "var/tmp"):
        (root / folder).mkdir(parents=True)
    for name in ("passwd", "group", "only-in-the-image"):
        (root / "etc" / name).touch()
    linked = subprocess.run(["ldd", busybox], capture_output=True, text=True).stdout
    for library in map(Path, re.findall(r"/\S+", linked)):
        (copy := root / library.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)
    shutil.copy(busybox, root / "bin/busybox")
    for applet in set(output(busybox, "--list").split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    (root / "bin/unread").write_text("#!/bin/sh\necho saved\n")
    (root / "bin/unread").chmod(0o755)
    env = {"PATH": PATH, "HOME": str(home)}
    output(runtime, "--quiet", "build", "tiny.sif", "root", cwd=home, env=env)
    return home / "tiny.sif"


@pytest.fixture(scope="module")
def shared(image, _slurm, tmp_path_factory):
    """Nothing is bound or passed by default, so what a job has, it has from jobd."""
    options = {"container_options": ["--userns", "--contain", "--cleanenv"]}
    # Without a real GPU, `--nv` has no effect that could be seen.
    gpus = {"gpus": [3], "container_gpu_option": "--env=GPU_OPTION=given"}
    backends = {
        "here": LOCAL | options | gpus | {"kill_grace": "5s"},
        "cluster": _slurm.backend | options,
    }
    with closing(Daemon(tmp_path_factory.mktemp("containers"), backends=backends)) as daemon:
        daemon.env["PATH"] = PATH
        yield daemon.start()
