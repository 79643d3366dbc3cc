import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import pytest

from jobd.jobdirs import stamp
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.markerfiles import take_claim, write_exit
from jobd.jobdirs.prepare import Preparation, prepare
from jobd.jobdirs.watch import Watcher


@asynccontextmanager
async def watching(*shards):
    seen: set[int] = set()
    watcher = Watcher(seen.update)
    watcher.watch(frozenset(shards))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watcher.run)
        yield watcher, seen
        tasks.cancel_scope.cancel()


async def until(condition):
    with anyio.fail_after(30):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.005)


def start(layout, job):
    prepare(layout, "t", [Preparation(job)], {})
    take_claim(layout.job_dir(job, "t"), {"maker": "frame"})


def notifiers(shard):
    found = []
    for cmdline in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if shard.encode() in cmdline.read_bytes().split(b"\0"):
                found.append(int(cmdline.parent.name))
    return found


@pytest.mark.anyio
async def test_old_claims_and_new_markers_are_reported(layout):
    start(layout, 1)
    prepare(layout, "t", [Preparation(3)], {})
    async with watching(layout.shard(1)) as (_, seen):
        await until(lambda: seen == {1})
        seen.clear()
        write_exit(layout.job_dir(1, "t"), {"code": 0})
        os.mknod(f"{layout.job_dir(3, 't')}/.CANCEL")
        for job in range(100, 200):  # Claimed faster than their folders can be watched.
            start(layout, job)
        await until(lambda: seen == {1, *range(100, 200)})


@pytest.mark.anyio
async def test_a_folder_that_watchfiles_would_ignore_is_watched(tmp_path):
    root = str(tmp_path / "node_modules")
    stamp.create(root, "s")
    layout = Layout(root, "s", os.geteuid())
    start(layout, 1)
    async with watching(layout.shard(1)) as (_, seen):
        await until(lambda: seen == {1})
        seen.clear()
        write_exit(layout.job_dir(1, "t"), {"code": 0})
        await until(lambda: seen == {1})


@pytest.mark.anyio
async def test_attributes_are_reported_however_they_are_written(layout):
    prepare(layout, "t", [Preparation(job, attrs={"a": "1"}) for job in (1, 2, 3)], {})
    async with watching(layout.attrs_folder) as (_, seen):
        await until(lambda: seen == {1, 2, 3})
        seen.clear()
        script = "echo a=2 >1.attrs; echo a=2 >>2.attrs; echo a=2 >new; mv new 3.attrs; : >4.attrs"
        await anyio.run_process(script, cwd=layout.attrs_folder)
        await until(lambda: seen == {1, 2, 3, 4})


@pytest.mark.anyio
async def test_the_child_follows_the_set_of_shards(layout):
    start(layout, 1)
    async with watching() as (watcher, seen):
        watcher.watch(frozenset({layout.shard(1), layout.shard(1000)}))
        await until(lambda: 1 in seen)
        start(layout, 1000)
        await until(lambda: 1000 in seen)
        watcher.watch(frozenset())
        await until(lambda: not notifiers(layout.shard(1)))


@pytest.mark.anyio
async def test_a_child_that_dies_is_replaced_and_logged_once(layout, caplog):
    start(layout, 1)
    async with watching(layout.shard(1)) as (_, seen):
        await until(lambda: 1 in seen)
        for job in (2, 3):
            [child] = notifiers(layout.shard(1))
            os.kill(child, signal.SIGKILL)
            start(layout, job)
            await until(lambda job=job: job in seen)
    assert caplog.text.count("cannot watch") == 1


def test_the_child_ends_when_the_daemons_pipe_closes(layout):
    command = [sys.executable, "-m", "jobd.jobdirs.notifier", layout.shard(1)]
    assert subprocess.run(command, input=b"", capture_output=True, timeout=30).stdout == b""
