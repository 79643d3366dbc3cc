"""The last release, built from the repository's history and installed apart from today's jobd."""

import os
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

COMMIT = "e726f89"
FORMAT = 1  # Of its database.
_DEPENDENCIES = Path(anyio.__file__).parents[1]


def build_wheel(folder):
    git = ["git", "-C", Path(__file__).parents[2], "archive", COMMIT]
    archive = subprocess.run(git, capture_output=True)
    if archive.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"the upgrade tests build the last release from commit {COMMIT}, so they need a clone"
            " with its history. In a shallow one, run `git fetch --unshallow`."
            f" git said: {archive.stderr.decode().strip()}"
        )
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel"]
    subprocess.run(build, cwd=folder, check=True)
    [wheel] = folder.glob("dist/*.whl")
    return wheel


def install(wheel, folder, python=sys.executable, dependencies=None):
    """Returns the new environment's interpreter. It borrows dependencies, so needs no network."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    own = folder / "bin/python"
    options = ["--quiet", "--no-deps", "--no-index", "--disable-pip-version-check"]
    pip = [sys.executable, "-m", "pip", "--python", own, "install", *options]
    subprocess.run([*pip, wheel], check=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(f"{dependencies or _DEPENDENCIES}\n")
    return own
