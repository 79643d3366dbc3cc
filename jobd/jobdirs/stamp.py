"""The stamp on `jobs_dir`, which tells a missing job from a missing mount."""

import errno
import os
import stat
from contextlib import suppress

from jobd.jobdirs.files import sync
from jobd.jobdirs.layout import STAMP, Layout

CHECK_THE_MOUNT = "Check its mount, and the disk or file server behind it"
# How file systems say that they have no such thing.
_NOT_SUPPORTED = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EMLINK, errno.EINVAL)


class Unusable(Exception):
    """Nothing that is found, or not found, under `jobs_dir` can be believed."""


def create(root: str, stamp: str) -> None:
    """Makes and stamps `jobs_dir`. Only for the first start: later, no stamp means no mount."""
    try:
        os.makedirs(root, 0o755, exist_ok=True)
        if not os.path.lexists(f"{root}/{STAMP}"):
            _write(root, stamp)
    except OSError as error:
        raise Unusable(f"cannot create jobs_dir {root}: {error.strerror}") from None
    verify(root, stamp)


def verify(root: str, stamp: str) -> None:
    try:
        file = os.open(f"{root}/{STAMP}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            found = os.read(file, 4096)
        finally:
            os.close(file)
    except FileNotFoundError:
        raise Unusable(
            f"jobs_dir {root} has no {STAMP} stamp, so its file system may not be mounted. "
            f"If it was emptied on purpose, write the line {stamp} to {root}/{STAMP}"
        ) from None
    except OSError as error:
        words = f"cannot read the stamp {root}/{STAMP}: {error.strerror}. {CHECK_THE_MOUNT}"
        raise Unusable(words) from None
    if found.strip() != stamp.strip().encode():
        raise Unusable(
            f"jobs_dir {root} was stamped by a jobd with another state directory, or its "
            "database has been lost. To go on with its jobs, put that database, or a copy from "
            "`jobd backup`, in state_dir as jobd.db. To start afresh, set jobs_dir to a new "
            "directory, or move this one away once none of its jobs is running"
        )


def open_to_all(root: str, stamp: str) -> None:
    """Like /tmp: each user's agent makes that user's folder, and nobody can move another's."""
    verify(root, stamp)
    if stat.S_IMODE(os.stat(root).st_mode) != 0o1777:
        os.chmod(root, 0o1777)


def check(layout: Layout, *, make_home: bool = False) -> None:
    """Raises unless the stamp is right and the owner's folder, if there is one, is theirs."""
    verify(layout.root, layout.stamp)
    try:
        home = os.lstat(layout.home)
    except FileNotFoundError:
        if not make_home:
            return
        with suppress(FileExistsError):
            os.mkdir(layout.home, 0o700)
        home = os.lstat(layout.home)
    # Where `jobs_dir` is open to all, another user could have got there first.
    uid = os.geteuid()  # That is the owner, or at a remote place the account that stands for them.
    if not stat.S_ISDIR(home.st_mode) or home.st_uid != uid:
        raise Unusable(f"{layout.home} is not a directory owned by uid {uid}; move it away")
    if home.st_mode & 0o077:
        os.chmod(layout.home, stat.S_IMODE(home.st_mode) & ~0o077)


def lack_of(feature: str, error: OSError) -> str:
    """Words for a failure to make one. Raises it again if it has another cause."""
    if error.errno not in _NOT_SUPPORTED:
        raise error
    return f"no {feature} ({error.strerror})"


def unfit(path: str, lacks: list[str]) -> str:
    return (
        f"the file system of {path} has {' and '.join(lacks)}, which jobd needs to start jobs. "
        "Put jobs_dir on another file system"
    )


def _write(root: str, stamp: str) -> None:
    draft = f"{root}/{STAMP}.{os.urandom(8).hex()}"
    try:
        with open(draft, "x", encoding="utf-8") as file:
            file.write(f"{stamp}\n")
            os.fchmod(file.fileno(), 0o644)  # Every user's agent reads it.
        sync(draft)
        # A link lets only one of two daemons win, and shows that claims will work here.
        try:
            os.link(draft, f"{root}/{STAMP}")
        except FileExistsError:
            pass
        except OSError as error:
            raise Unusable(unfit(root, [lack_of("hard links", error)])) from None
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
    sync(root)
    sync(f"{root}/..")
