"""The only code that deletes directories. The caller has confirmed that the job is gone."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct

from jobd.host.agent import check_fence, fenced, progress
from jobd.jobdirs import stamp
from jobd.jobdirs.files import identify, same_identity
from jobd.jobdirs.layout import STREAMS, Layout
from jobd.jobdirs.records import UNSEEN, Trouble
from jobd.jobdirs.trees import readable

DRAFT = ".jobd-draft-"  # How the name of a result that is still being copied begins.
_MAX_DEPTH = 32
_REASONS = {
    errno.EBUSY: "it is a mount point, or is in use",
    errno.ENOTEMPTY: "files keep appearing in it",
}


class Removal(Struct, frozen=True):
    job: int
    identity: str | None  # As `prepare` gave it. None if no working directory was made.
    purge: bool = False  # Also the job directories, jobd's own logs and the attributes.
    attempts: tuple[tuple[int, str], ...] = ()  # Each one's number and token.
    tidy: bool = False  # The job directories, and the working directory only if it is empty.


class _Kept(Exception):
    """Something was not removed. The message says what and why."""

    def __init__(self, path: str, why: str, errno: int | None = None) -> None:
        super().__init__(readable(f"cannot remove {path}: {why}"))
        self.errno = errno


def remove(layout: Layout, removals: list[Removal]) -> list[Trouble | None]:
    """One answer for each, in order. What is already gone counts as removed."""
    stamp.check(layout)
    answers: list[Trouble | None] = []
    for removal in removals:
        try:
            _remove_job(layout, removal)
        except _Kept as kept:
            answers.append(Trouble(str(kept)))
        else:
            answers.append(None)
    _insist_on_truth(layout)
    return answers


def _insist_on_truth(layout: Layout) -> None:
    """Had the mount or the fence gone meanwhile, everything would seem to have been removed."""
    check_fence()
    stamp.verify(layout.root, layout.stamp)


def discard_submissions(layout: Layout, tokens: list[str]) -> None:
    """Removes frames and their data. If one cannot go, it raises after trying the rest."""
    stamp.check(layout)
    _discard(layout, [layout.submission(token) for token in tokens])


def discard_attrs(layout: Layout, jobs: list[int]) -> None:
    """Removes attribute files, and drafts such as `7.attrs.new`. It fails as the above does."""
    stamp.check(layout)
    try:
        names = os.listdir(layout.attrs_folder)
    except FileNotFoundError:
        names = []
    wanted = set(map(str, jobs))
    found = (name for name in names if name.partition(".attrs")[0] in wanted)
    _discard(layout, [f"{layout.attrs_folder}/{name}" for name in found])


def discard_uploads(layout: Layout, owner: int, ids: list[str]) -> None:
    """Removes uploads that no job names, and their drafts. It fails as the above do."""
    stamp.check(layout)
    paths = (layout.upload, layout.upload_draft, layout.upload_tally)
    _discard(layout, [path(owner, each) for each in ids for path in paths])


def discard_draft(path: str) -> None:
    """Removes what jobd has copied so far of a result. Raises OSError if it cannot."""
    folder, name = os.path.split(path)
    if not name.startswith(DRAFT):
        raise ValueError(f"{path} is not a draft")
    try:
        _delete(os.path.realpath(folder), name)
    except _Kept as kept:
        raise OSError(kept.errno, str(kept)) from None


def _discard(layout: Layout, paths: list[str]) -> None:
    failure = None
    for path in paths:
        try:
            _delete(layout.home, path)
        except _Kept as kept:
            failure = failure or kept
    _insist_on_truth(layout)
    if failure:
        raise failure


def _remove_job(layout: Layout, removal: Removal) -> None:
    job = removal.job
    if removal.tidy:
        for _, token in removal.attempts:
            _delete_job_dir(layout.home, layout.job_dir(job, token))
        _delete(layout.home, layout.workdir(job), removal.identity or UNSEEN, only_if_empty=True)
        return
    if removal.identity is not None:
        _delete(layout.home, layout.workdir(job), removal.identity)
    _delete(layout.home, layout.staging(job))  # No job ever runs there.
    if removal.purge:
        for number, token in removal.attempts:
            _delete_job_dir(layout.home, layout.job_dir(job, token))
            for stream in STREAMS:
                _delete(layout.home, layout.log(job, number, stream))
        _delete(layout.home, layout.attrs(job))


def _delete_job_dir(home: str, path: str) -> None:
    """Its name goes first. Were its claim to, a late copy of the attempt could win a new one."""
    *folders, name = path.removeprefix(f"{home}/").split("/")
    with _naming(path), _opened_below(home, folders) as parent:
        os.rename(name, f"{name}.gone", src_dir_fd=parent, dst_dir_fd=parent)
    _delete(home, f"{path}.gone")


def _delete(home: str, path: str, identity: str = UNSEEN, only_if_empty: bool = False) -> None:
    *folders, name = path.removeprefix(f"{home}/").split("/")
    with _naming(path), _opened_below(home, folders) as parent:
        if identity != UNSEEN:
            found = identify(name, parent)
            if found is None or not same_identity(found, identity):
                raise _Kept(path, "it is not the directory that jobd made")
        check_fence()
        # After a pause, the name could be that of a retried job's new directory.
        name = fenced(name, parent)
        if _try_to_remove(parent, name):
            return
        if only_if_empty:
            raise _Kept(path, "it is not empty")
        with _entered(parent, name) as top:
            _Tree(top).empty(path)
        os.rmdir(name, dir_fd=parent)


class _Tree:
    """Empties a folder through descriptors, so that no path is ever resolved again.

    A folder that lies too deep is moved to the top and taken from there. That bounds the
    descriptors and memory in use, and leaves nothing to remember after a crash.
    """

    def __init__(self, top: int) -> None:
        self._top = top
        self._moved = False
        self._first_failure: _Kept | None = None

    def empty(self, path: str) -> None:
        """Removes all that it can, and then raises for the first thing that it could not."""
        self._moved = True
        while self._moved:
            self._moved = False
            self._empty(self._top, path, depth=1)
        if self._first_failure:
            raise self._first_failure

    def _empty(self, folder: int, path: str, depth: int) -> None:
        with os.scandir(folder) as entries:
            for entry in entries:
                inner_path = f"{path}/{entry.name}"
                try:
                    with _naming(inner_path):
                        self._remove(folder, entry.name, inner_path, depth)
                except _Kept as kept:
                    self._first_failure = self._first_failure or kept

    def _remove(self, parent: int, name: str, path: str, depth: int) -> None:
        if _try_to_remove(parent, name):
            return
        with _entered(parent, name) as folder:
            if depth == _MAX_DEPTH:
                new_name = f"deep.{os.urandom(8).hex()}"
                os.rename(name, new_name, src_dir_fd=parent, dst_dir_fd=self._top)
                self._moved = True
                return
            self._empty(folder, path, depth + 1)
        os.rmdir(name, dir_fd=parent)


def _try_to_remove(parent: int, name: str) -> bool:
    """False for a folder that must be emptied first.

    This is also the guard against mounts. For a mount point Linux says "busy" before it says "not
    empty", even for a bind mount, which has the same device number as its surroundings.
    """
    progress()
    try:
        os.unlink(name, dir_fd=parent)
    except IsADirectoryError:
        try:
            os.rmdir(name, dir_fd=parent)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                return False
            raise
    return True


@contextmanager
def _entered(parent: int, name: str) -> Iterator[int]:
    """Opens a folder for emptying, after giving its owner back the rights that this takes."""
    with _opened(name, os.O_PATH, parent) as place:
        if os.fstat(place).st_mode & stat.S_IRWXU != stat.S_IRWXU:
            # By its name, chmod would follow a link. Another owner's folder may open anyway.
            with suppress(OSError):
                os.chmod(f"/proc/self/fd/{place}", stat.S_IRWXU)
        with _opened(".", os.O_RDONLY, place) as folder:
            yield folder


@contextmanager
def _opened_below(home: str, folders: list[str]) -> Iterator[int]:
    """Goes down one name at a time, since O_NOFOLLOW guards only the last in a path."""
    if not folders:
        with _opened(home, os.O_PATH) as folder:
            yield folder
    else:
        with (
            _opened_below(home, folders[:-1]) as parent,
            _opened(folders[-1], os.O_PATH, parent) as folder,
        ):
            yield folder


@contextmanager
def _opened(name: str, flags: int, parent: int | None = None) -> Iterator[int]:
    folder = os.open(name, flags | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield folder
    finally:
        os.close(folder)


@contextmanager
def _naming(path: str) -> Iterator[None]:
    """Takes absence for success, and puts the path to any other error."""
    try:
        yield
    except FileNotFoundError:
        pass
    except OSError as error:
        why = _REASONS.get(error.errno or 0, str(error.strerror))
        raise _Kept(path, why, error.errno) from None
