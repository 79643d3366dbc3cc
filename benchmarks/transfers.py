"""Files to and from a remote place, beside `scp` and `tar`, all through one sshd on loopback."""

import os
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import pytest
from anyio.from_thread import BlockingPortal, start_blocking_portal
from msgspec.structs import replace

from benchmarks.rig import medians, report, scratch, seconds
from jobd.host.agents import Agents
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.prepare import Preparation, prepare
from jobd.jobdirs.records import Collected, Partway, Staged, Transfer, Transferred
from jobd.places.place import Here
from jobd.places.remote import Remote
from jobd.places.settings import RemoteSettings
from tests.places.sshd import Sshd

_ROUNDS = 3
_Work = Callable[[int, list[Transfer]], Awaitable[list[Transferred]]]


class _Bench:
    """jobd's times include the job's own copy there, and syncing here. The peers do neither."""

    def __init__(self, portal: BlockingPortal, remote: Remote, sshd: Sshd, folder: Path) -> None:
        self._portal, self._remote, self._sshd, self._folder = portal, remote, sshd, folder
        self._layout = remote.layout(os.geteuid())
        self._job, self._workdir = 0, ""
        # The peers have their login made beforehand too.
        self._options = f"-F {sshd.config} -o ControlPath={folder}/login"
        self._sh(f"ssh {self._options} -MNf far")

    def _sh(self, script: str) -> float:
        os.sync()
        return seconds(lambda: subprocess.run(script, shell=True, check=True, cwd=self._folder))

    def _put_away(self, paths: str) -> None:
        """Small files are kept, since ext4 is slow to make files just after many were deleted."""
        aside = tempfile.mkdtemp(dir=self._folder)
        self._sh(f"find {paths} -size +1M -delete && mv {paths} {aside}")

    def _move(self, work: _Work, transfer: Transfer) -> float:
        os.sync()
        began = time.perf_counter()
        while isinstance(answer := self._portal.call(work, os.geteuid(), [transfer])[0], Partway):
            transfer = replace(transfer, cursor=answer.cursor)
        if not isinstance(answer, Staged | Collected):
            raise RuntimeError(answer)
        return time.perf_counter() - began

    def send(self, name: str) -> float:
        if self._job:
            self._put_away(f"{self._layout.home}/inputs {self._layout.home}/work")
        self._job += 1
        transfer = Transfer(job=self._job, token="t", cwd=None, inputs=(f"{self._folder}/{name}",))
        taken = self._move(self._remote.stage, transfer)
        made = [Preparation(self._job, has_inputs=True)]
        self._portal.call(self._remote.work, os.geteuid(), 0, prepare, self._layout, "t", made, {})
        self._workdir = self._layout.workdir(self._job)
        return taken

    def bring(self, name: str) -> float:
        back = f"{self._folder}/back"
        transfer = Transfer(job=self._job, token="t", cwd=None, creates=(name,), collect_to=back)
        taken = self._move(self._remote.collect, transfer)
        self._sh(f"diff -r {name} back/{name}")
        self._put_away("back")
        return taken

    def peer(self, script: str) -> float:
        far = f"{self._sshd.home}/peer"
        self._sh(f"install -d -o {self._sshd.uid} {far} back")
        taken = self._sh(script.format(options=self._options, workdir=self._workdir))
        self._put_away(f"{far} back")
        return taken

    def compare(self, work: str, name: str, tool: str, out: str, back: str, share: float) -> None:
        times = medians(
            _ROUNDS,
            send=partial(self.send, name), peer_send=partial(self.peer, out),
            bring=partial(self.bring, name), peer_bring=partial(self.peer, back),
        )  # fmt: skip
        for way, words in (("send", "as an input"), ("bring", "as a result")):
            own, peer = times[way], times[f"peer_{way}"]
            measured = f"{own:.2f} s; {tool} {peer:.2f} s: {peer / own:.2f} of its rate"
            report(f"{work}, {words}", measured, f"{share} or more", peer / own >= share)


def _peak_megabytes(pids: list[int]) -> float:
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return max(int(each.partition("VmHWM:")[2].split()[0]) for each in statuses) / 1024


def rates(scale: int) -> None:
    if os.geteuid() or not os.path.exists("/usr/sbin/sshd"):
        pytest.skip("it takes root and sshd")
    with scratch() as folder, Sshd() as sshd, start_blocking_portal() as portal:
        with (folder / "large").open("wb") as large:
            large.writelines(os.urandom(1_000_000) for _ in range(1000 * scale))
        for n in range(10_000 * scale):
            (folder / f"small/{n // 100}").mkdir(parents=True, exist_ok=True)
            (folder / f"small/{n // 100}/{n}").write_bytes(os.urandom(1000))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", sshd.path)
            here = Here(agents := Agents(), lambda uid: Layout(str(folder), "", uid))
            remote = Remote("far", RemoteSettings(ssh="far"), "bench", str(sshd.folder), here)
            running = portal.start_task_soon(remote.run, lambda: None)
            try:
                portal.call(remote.ready)
                _measure(_Bench(portal, remote, sshd, folder), sshd, scale)
            finally:
                running.cancel()
                portal.call(agents.aclose)


def _measure(bench: _Bench, sshd: Sshd, scale: int) -> None:
    out, back = "scp -O {options} large far:peer", "scp -O {options} far:{workdir}/large back"
    bench.compare(f"A file of {scale} GB", "large", "`scp -O`", out, back, 0.8)
    children = (each.read_text().split() for each in Path("/proc/self/task").glob("*/children"))
    pids = [int(pid) for some in children for pid in some] + sshd.processes("python")
    report("The largest process meanwhile, at either end", f"{_peak_megabytes(pids):.0f} MB")
    out = "tar c small | ssh {options} far tar x -C peer"
    back = "ssh {options} far tar c -C {workdir} small | tar x -C back"
    bench.compare(f"{10_000 * scale:,} files of 1 KB", "small", "`tar`", out, back, 0.5)
