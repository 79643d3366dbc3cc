"""Files go to a remote place and come back. Here its far end is a process on two pipes."""

import errno
import io
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import anyio
import msgspec
import pytest
from msgspec.structs import replace

from jobd.host.agents import AgentError, _signature
from jobd.jobdirs import copying, results, stamp, trees
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.prepare import Preparation, prepare
from jobd.jobdirs.records import (
    Collected,
    Cursor,
    Hindered,
    Missing,
    Partway,
    Staged,
    Transfer,
    Trouble,
)
from jobd.places import ferry, outbound, parcels, receiving
from jobd.places.parcels import BLOCK, Failed, Kind, Parcel, Whole
from jobd.places.porter import Porter

FAR_END = """
import sys
from jobd.places import ferry, parcels
parcels.SLICE, parcels.FIRST_LOOK = {}, {}
print("Welcome!\\nhello", flush=True)
ferry.serve(sys.stdin.buffer, sys.stdout.buffer)
"""


class Sides:
    """Both machines. Calls are made in this process, with their values encoded as for an agent."""

    def __init__(self, folder, monkeypatch):
        self.home, self._monkeypatch = folder / "home", monkeypatch
        self.home.mkdir()
        stamp.create(str(folder / "far"), "stamp")
        self._layout = Layout(str(folder / "far"), "stamp", os.geteuid())
        self.name, self.cache = "hpc", Path(self._layout.home, "inputs/hpc")
        self.agents, self.calls, self.is_up, self.sent = self, Counter(), True, 0
        self.porter = Porter(self, self)
        self.porter._ferry = self
        self.slices(60)
        read = receiving._read
        monkeypatch.setattr(receiving, "_read", lambda stream: self._count(read(stream)))

    def _count(self, piece):
        self.sent += len(piece.data)
        return piece

    def slices(self, seconds):
        for module in (parcels, copying):
            self._monkeypatch.setattr(module, "SLICE", seconds)
            self._monkeypatch.setattr(module, "FIRST_LOOK", seconds)
        self._program = FAR_END.format(seconds, seconds)

    def cut(self):
        if ferry._Ferry.current:
            ferry._Ferry.current.close()

    def layout(self, uid=None):
        return self._layout

    async def ready(self):
        if not self.is_up:
            raise AgentError("the link is down")

    async def channel(self, module, function):
        return ferry.Opening([sys.executable, "-c", self._program], {}, b"", b"hello\n", 60)

    async def call(self, uid, deadline, function, *args):
        self.calls[function.__name__] += 1
        msgspec.msgpack.encode(args)
        try:
            value = function(*args)
        except OSError as error:
            raise AgentError(str(error)) from None
        return msgspec.msgpack.decode(msgspec.msgpack.encode(value), type=_signature(function)[1])

    work = call

    def job(self, job, *inputs, creates=(), **more):
        paths, to = tuple(str(self.home / each) for each in inputs), str(self.home)
        asked = Transfer(job=job, token="t", cwd=None, inputs=paths, creates=creates, collect_to=to)
        return replace(asked, **more)

    def once(self, verb, *transfers):
        return anyio.run(getattr(self.porter, verb), os.geteuid(), list(transfers))

    def finish(self, verb, transfer):
        while isinstance(answer := self.once(verb, transfer)[0], Partway):
            transfer = replace(transfer, cursor=answer.cursor)
        return answer

    def workdir(self, job, has_inputs=False):
        prepare(self._layout, "t", [Preparation(job, has_inputs)], {})
        return Path(self._layout.workdir(job))


@pytest.fixture
def sides(tmp_path, monkeypatch):
    sides = Sides(tmp_path, monkeypatch)
    yield sides
    sides.cut()


def fill(tree):
    (tree / "a/deep").mkdir(parents=True)
    (tree / "empty").mkdir()
    (tree / "a/link").symlink_to("../nowhere")
    (tree / "nothing").touch(0o755)
    for name in ("a/deep/file", "a.b", os.fsdecode(b"\xff\n"), "z"):
        (tree / name).write_bytes(os.urandom(BLOCK * 5 // 2))
    return tree


def same(one, other):
    return subprocess.run(["diff", "-r", "--no-dereference", one, other]).returncode == 0


def test_many_jobs_take_as_many_calls_as_one_and_a_shared_input_goes_once(sides):
    tree = fill(sides.home / "tree")
    for job in range(30):
        (sides.home / f"{job}.in").write_text(str(job))
    jobs = [sides.job(job, "tree", f"{job}.in", creates=(f"out/{job}",)) for job in range(30)]
    staged = sides.once("stage", *jobs)
    assert [each.inputs for each in staged] == [trees.survey(list(j.inputs))[0] for j in jobs]
    assert (len(os.listdir(sides.cache)), sides.calls.total()) == (31, 4)
    for job in range(30):
        there = sides.workdir(job, has_inputs=True)
        assert same(tree, there / "tree")
        assert os.access(there / "tree/nothing", os.X_OK)
        (there / "tree/z").write_text("its own")
        (there / "out").mkdir()
        (there / f"{job}.in").rename(there / f"out/{job}")
    collected = sides.once("collect", *jobs)
    assert collected == [Collected([bytes(sides.home / f"out/{job}")]) for job in range(30)]
    assert [(sides.home / f"out/{job}").read_text() for job in (0, 29)] == ["0", "29"]
    assert (sides.calls.total(), list(sides.home.glob(".*"))) == (7, [])

    assert isinstance(sides.finish("stage", sides.job(99, "tree")), Staged)
    assert sides.calls["carry"] == 2
    assert same(tree, sides.workdir(99, has_inputs=True) / "tree")


def test_a_later_attempt_keeps_its_inputs_unless_changed_ones_are_to_be_renewed(sides):
    (source := sides.home / "in").write_text("one")
    first = sides.finish("stage", job := sides.job(1, "in"))
    (copy := sides.workdir(1, has_inputs=True) / "in").write_text("edited")
    assert sides.finish("stage", replace(job, earlier=first, renews=True)).inputs is None
    source.unlink()
    assert sides.finish("stage", replace(job, earlier=first)).inputs is None
    refused = sides.finish("stage", replace(job, earlier=first, renews=True))
    assert refused == Trouble(f"cannot read the input {source}: No such file or directory")
    assert copy.read_text() == "edited"
    source.write_text("second")
    assert sides.finish("stage", replace(job, earlier=first, renews=True)).inputs
    assert copy.read_text() == "second"


def test_old_results_do_not_count_and_an_untouched_input_replaces_nothing(sides):
    (data := sides.home / "data").mkdir()
    (data / "kept").write_text("old")
    job = sides.job(1, "data", creates=("data",))
    job = replace(job, earlier=sides.finish("stage", job))
    there = sides.workdir(1, has_inputs=True)
    assert isinstance(sides.finish("collect", job), Missing)
    (data / "kept").write_text("edited meanwhile")
    (there / "data/new").write_text("new")
    assert sides.finish("collect", job) == Collected([bytes(data)])
    assert [(data / name).read_text() for name in ("kept", "new")] == ["edited meanwhile", "new"]


def test_a_broken_collection_goes_on_from_what_is_still_right(sides):
    sides.slices(0)
    tree, job = fill(sides.workdir(1) / "tree"), sides.job(1, creates=("tree",))
    while not job.cursor or job.cursor.copied < 9 * BLOCK:
        job = replace(job, cursor=sides.once("collect", job)[0].cursor)
    sides.cut()
    sides.is_up, job = False, replace(job, cursor=None)
    assert sides.once("collect", job) == [Hindered("the link is down")]
    assert not (sides.home / "tree").exists()
    with next(sides.home.glob(".jobd-draft-*/*/*/0/z")).open("r+b") as damaged:
        damaged.seek(BLOCK + 5)
        damaged.write(b"\0" * 100)
    sides.is_up, sides.sent = True, 0
    assert sides.finish("collect", job) == Collected([bytes(sides.home / "tree")])
    assert same(tree, sides.home / "tree")
    assert (sides.sent - len("../nowhere"), os.listdir(sides.home)) == (4 * BLOCK, ["tree"])


def test_a_broken_input_resumes_and_holds_up_no_small_job(sides):
    sides.slices(0)
    (large := sides.home / "large").write_bytes(os.urandom(6 * BLOCK))
    (sides.home / "small").write_text("small")
    job = sides.job(1, "large")
    for _ in range(3):
        job = replace(job, cursor=sides.once("stage", job)[0].cursor)
    assert (job.cursor.copied, job.cursor.total) == (3 * BLOCK, 6 * BLOCK)
    assert isinstance(sides.once("stage", sides.job(2, "small"))[0], Staged)
    begun = next(sides.cache.glob("*/*/large")).open("rb")
    sides.cut()
    with begun:
        assert isinstance(sides.finish("stage", replace(job, cursor=None)), Staged)
        assert begun.read() == large.read_bytes()
    assert same(large, sides.workdir(1, has_inputs=True) / "large")


@pytest.mark.parametrize("is_down", [False, True])
def test_a_collection_that_is_cancelled_leaves_nothing(sides, is_down):
    sides.slices(0)
    (sides.workdir(1) / "out").write_bytes(bytes(3 * BLOCK))
    [partway] = sides.once("collect", job := sides.job(1, creates=("out",)))
    assert os.listdir(sides.home)
    sides.is_up = not is_down
    last = job if is_down else replace(job, cursor=partway.cursor, give_up=True)
    assert isinstance(sides.finish("collect", replace(last, cancelled=True)), Hindered | Trouble)
    assert os.listdir(sides.home) == []


def test_a_full_disk_hinders_a_collection_and_keeps_no_draft(sides, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    tree, job = fill(sides.workdir(1) / "tree"), sides.job(1, creates=("tree",))
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", full)
        why = f"cannot write its results to {sides.home}: No space left on device"
        assert sides.finish("collect", job) == Hindered(why)
    assert not any(each.is_file() for each in sides.home.rglob("*"))
    assert isinstance(sides.finish("collect", job), Collected)
    assert same(tree, sides.home / "tree")


def test_the_cache_expires_only_what_no_job_asks_for(sides):
    for name in ("used", "idle"):
        (sides.home / name).write_text(name)
    sides.once("stage", sides.job(1, "used", "idle"))
    for entry in sides.cache.iterdir():
        os.utime(entry, (0, 0))
    sides.once("stage", sides.job(2, "used"))
    outbound.expire(sides.layout(), str(sides.cache), 3600)
    assert [each.name for each in sides.cache.glob("*/*/*")] == ["used"]
    shutil.rmtree(sides.cache)
    assert isinstance(sides.finish("stage", sides.job(3, "used")), Staged)


def test_no_result_is_written_through_a_link(sides, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (sides.home / "out").mkdir()
    (sides.home / "out/link").symlink_to(outside)
    (sides.workdir(2) / "out/link").mkdir(parents=True)
    (sides.workdir(2) / "out/link/file").touch()
    for result in ("out", "out/link/file", "out/*/*"):
        assert "is a link" in sides.finish("collect", sides.job(2, creates=(result,))).message
    assert "is a link" in sides.finish("stage", sides.job(3, creates=("out/link/x",))).message
    assert (os.listdir(outside), os.listdir(sides.home)) == ([], ["out"])


def test_a_link_that_leads_out_of_its_result_is_not_made(sides):
    (out := sides.workdir(1) / "out").mkdir()
    (out / "a").mkdir()
    (out / "a/top").symlink_to("..")
    job = sides.job(1, creates=("out",))
    for target in (sides.home / "private", "../../private", "top/../private"):
        (out / "a/x").symlink_to(target)
        answer = sides.finish("collect", job)
        assert isinstance(answer, Trouble)
        assert answer.message.endswith(f"the link '{out}/a/x' leads out of its result")
        assert os.listdir(sides.home) == []
        (out / "a/x").unlink()
    assert isinstance(sides.finish("collect", job), Collected)
    assert os.readlink(sides.home / "out/a/top") == ".."


def test_two_backends_on_one_account_keep_their_drafts_apart(sides):
    sides.slices(0)
    (sides.home / "large").write_bytes(os.urandom(3 * BLOCK))
    for job, sides.name in enumerate(("hpc", "gpu")):
        assert sides.once("stage", sides.job(job, "large"))[0].cursor.copied == BLOCK
    assert len(list(sides.cache.parent.glob("*/*/*/large"))) == 2


@pytest.mark.parametrize(
    ("number", "purges"), [(errno.ENOSPC, 1), (errno.EDQUOT, 1), (errno.EIO, 0)]
)
def test_only_a_lack_of_room_purges_the_cache(sides, monkeypatch, number, purges):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    (sides.home / "in").touch()
    monkeypatch.setattr(copying.Copier, "run", fail)
    assert isinstance(sides.finish("stage", sides.job(1, "in")), Hindered)
    assert sides.calls["expire"] == purges


def test_slow_start_up_files_are_waited_for_and_a_failure_is_explained(tmp_path, monkeypatch):
    def carry(start_up, patience=60):
        argv = [
            "sh",
            "-c",
            f'{start_up}; exec "$@"',
            "sh",
            sys.executable,
            "-c",
            FAR_END.format(1, 1),
        ]
        return ferry.carry(ferry.Opening(argv, {}, b"", b"hello\n", patience), [], True)

    # These start-up files end only after the agent has reported progress three times.
    beats = tmp_path / "beats"
    monkeypatch.setattr(ferry, "progress", lambda: beats.write_text(beats.read_text() + "x"))
    beats.touch()
    assert carry(f"seq 30000 >&2; until grep -q xxx {beats}; do sleep 0.05; done", 20) == {}
    with pytest.raises(ConnectionError, match="start-up files took too long"):
        carry("read never", patience=0)
    with pytest.raises(ConnectionError, match=r"it was closed: Session open refused\?$"):
        carry(r"printf 'Session open refused\033' >&2; exit 255")


def test_a_result_that_was_not_declared_is_refused(sides):
    (sides.workdir(1) / ".profile").touch()
    job = sides.job(1, creates=("*",), cursor=Cursor(0, "key", (b".profile",)))
    assert "not one of its results" in sides.finish("collect", job).message
    assert os.listdir(sides.home) == []


@pytest.mark.parametrize(
    ("pattern", "declared", "others"),
    [
        ("./out/", ["out"], [".", "out/..", "/out", "outer", "../out"]),
        ("a[1]/*.png", ["a1/x.png", "a[1]/*.png"], ["a1/.x.png", "a1/b/x.png", "a1"]),
        ("out/**/x", ["out/x", "out/a/b/x"], ["out/.git/x", "out/../x", "x"]),
        ("out/**", ["out", "out/a"], ["."]),
    ],
)
def test_which_names_a_pattern_declares(pattern, declared, others):
    assert [name for name in declared + others if results.is_declared(name, (pattern,))] == declared


def stream_of(*pieces):
    stream = io.BytesIO()
    for kind, name, data in (*pieces, (Kind.WHOLE, b"", b""), (Kind.STOP, b"", b"")):
        parcels._put(stream, kind, 0, 0o755, name, data)
    return io.BytesIO(stream.getvalue())


def test_bad_names_in_a_stream_are_refused(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    parcel, receiver = Parcel(bytes(tmp_path / "in"), [(b"0", b"")]), receiving.Receiver(int)
    top, link = (Kind.FOLDER, b"", b""), (Kind.LINK, b"link", bytes(outside))
    names = (b"../../../outside/x", bytes(outside / "x"), b"link/x", b"a\0")
    streams = [stream_of(top, link, (Kind.FILE, name, b"")) for name in names]
    for stream in [*streams, stream_of((Kind.LINK, b"", bytes(outside)))]:
        receiver.claim(parcel.folder)
        assert [type(each) for each in receiver.receive(stream, [parcel])] == [Failed]
        assert (os.listdir(outside), os.listdir(parcel.folder)) == ([], [])


def test_a_receiver_that_has_outlived_its_link_cannot_reach_the_draft(tmp_path):
    parcel = Parcel(bytes(tmp_path / "in"), [(b"0", b"")])
    old, new = receiving.Receiver(int), receiving.Receiver(int)
    old.claim(parcel.folder)
    new.claim(parcel.folder)
    assert isinstance(old.receive(stream_of((Kind.FOLDER, b"", b"")), [parcel])[0], Failed)
    assert new.receive(stream_of((Kind.FILE, b"", b"")), [parcel]) == [Whole()]
    assert [each.is_file() for each in tmp_path.glob("in/*/0")] == [True]
