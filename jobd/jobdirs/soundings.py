"""Trying `jobs_dir` out, in an agent. Each sounding says what is wrong and what to do, or None."""

import os
import shutil
import tempfile

from jobd.jobdirs import stamp
from jobd.jobdirs.files import replace_file
from jobd.jobdirs.layout import Layout


def sound_root(root: str, expected: str) -> str | None:
    """Writes nothing, so that an idle daemon wakes no disk and spoils no node's cache."""
    try:
        stamp.verify(root, expected)
        # A cache can serve the stamp long after the server has gone, but not the free space.
        space = os.statvfs(root)
    except stamp.Unusable as error:
        return str(error)
    except OSError as error:
        return f"cannot reach {root}: {error.strerror}. {stamp.CHECK_THE_MOUNT}"
    if space.f_flag & os.ST_RDONLY:
        return f"{root} is mounted read-only. Mount it for writing, and look for disk errors"
    if space.f_blocks and not space.f_bavail:
        return f"the file system of {root} is full. Free some space, as with `jobd remove`"
    return None


def sound_home(layout: Layout, job: int) -> str | None:
    """Tries one owner's folder, and those in it that the job needs."""
    folder = layout.root
    try:
        stamp.check(layout, make_home=True)
        folder = layout.home
        # Only a write meets a quota.
        replace_file(f"{folder}/.room", b"\n")
        os.unlink(f"{folder}/.room")
        paths = layout.attrs(job), layout.job_dir(job, ""), layout.workdir(job)
        for path in (*paths, layout.log(job, 1, ""), layout.submission("")):
            folder = nearest(os.path.dirname(path))
            os.statvfs(f"{folder}/.")
            if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
                return f"its owner may not use {folder}. Give it back to them, with mode 700"
    except stamp.Unusable as error:
        return str(error)
    except OSError as error:
        return f"cannot write in {folder}: {error.strerror}. Check its owner, mode, quota and mount"
    return None


def nearest(path: str) -> str:
    """The path, or else the closest one above it that exists."""
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path


def sound_features(root: str, pipes: bool) -> str | None:
    """Whether its file system has hard links, and named pipes if wanted. Leaves nothing behind."""
    parent = nearest(root)
    try:
        folder = tempfile.mkdtemp(prefix="jobd-check-", dir=parent)
    except OSError as error:
        return f"{parent} is not a directory that this user can write to: {error.strerror}"
    lacks = []
    try:
        replace_file(f"{folder}/file", b"\n")
        try:
            os.link(f"{folder}/file", f"{folder}/link")
        except OSError as error:
            lacks.append(stamp.lack_of("hard links", error))
        try:
            if pipes:
                os.mkfifo(f"{folder}/pipe")
        except OSError as error:
            lacks.append(stamp.lack_of("named pipes", error))
    except OSError as error:
        return f"cannot write in {parent}: {error.strerror}"
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    return stamp.unfit(parent, lacks) if lacks else None
