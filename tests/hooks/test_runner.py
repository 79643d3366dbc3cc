"""Order, failures and isolation."""

import os
import subprocess
import sys

import anyio
import pytest

from jobd.hooks.runner import HookError, Hooks, HookSpec
from jobd.hooks.workers import WORKERS_PER_EVENT
from tests.hooks.support import alive, named, spec, submission, until

pytestmark = pytest.mark.anyio


def logging(path, what):
    return f"with open({str(path)!r}, 'a') as log: print({what}, file=log)\n"


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def hanging(pids):
    """Hangs in a child process, and notes both pids."""
    start = "child = subprocess.Popen(['sleep', '600'])\n"
    return start + logging(pids, "os.getpid(), child.pid") + "child.wait()"


def any_alive(pids):
    return any(alive(int(pid)) for pid in pids.read_text().split())


async def test_a_rejection_skips_the_hooks_of_a_higher_order(hooks, runs, tmp_path):
    note = logging(tmp_path / "log", "event.hook_name, event.spec.name")
    refuse = note + "if event.spec.name == 'bad': event.reject('no')"
    hooks.configure(
        [spec(note, name="late", order=9), spec(refuse, name="z"), spec(note, name="peer")]
    )

    bad, good = await hooks.fire("submit", named("bad", "good"))

    assert (bad.rejected, bad.failed, good.rejected) == ("no", False, None)
    assert lines(tmp_path / "log") == ["z bad", "z good", "peer bad", "peer good", "late good"]
    assert [result for _, result in runs] == ["rejected", "ok", "ok", "ok", "ok"]
    assert hooks.names("submit") == ["z", "peer", "late"]
    assert not hooks.has("transition")


@pytest.mark.parametrize(
    ("fault", "words", "metric"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero (line 4)", "error"),
        ("sys.exit(0)", "SystemExit: 0 (line 4)", "error"),
        ("os._exit(3)", "its process exited 3", "error"),
        ("os.kill(os.getpid(), 9)", "its process died of signal 9", "error"),
        ("time.sleep(600)", "it timed out after 2s", "timeout"),
    ],
)
async def test_a_fault_costs_only_its_own_item(hooks, runs, tmp_path, fault, words, metric):
    body = logging(tmp_path / "log", "event.spec.name") + f"if event.spec.name == 'b': {fault}"
    hooks.configure([spec(body, timeout=2 if metric == "timeout" else 60)])

    results = await hooks.fire("submit", named("a", "b", "c"))

    assert [result.rejected for result in results] == [None, f"hook h failed: {words}", None]
    assert [result.failed for result in results] == [False, True, False]
    assert lines(tmp_path / "log") == ["a", "b", "c"]
    assert [result for _, result in runs] == ["ok", metric, "ok"]


async def test_a_time_out_ends_what_the_hook_started(hooks, tmp_path):
    hooks.configure([spec(hanging(tmp_path / "pids"), timeout=2)])
    (result,) = await hooks.fire("submit", [submission()])
    assert result.failed
    await until(lambda: not any_alive(tmp_path / "pids"))


async def test_printing_and_reading_do_no_harm(hooks, capfd):
    hooks.configure([spec("print('noted'); os.write(1, b'raw'); assert not sys.stdin.read()")])
    (result,) = await hooks.fire("submit", [submission()])
    assert result.rejected is None
    assert "noted\nraw" in capfd.readouterr().err


async def test_hung_calls_hold_up_neither_other_calls_nor_other_events(hooks, tmp_path):
    pids = tmp_path / "pids"
    body = "if event.spec.name != 'hang': return\n" + hanging(pids)
    hooks.configure([spec(body, timeout=600), spec("event.reject('later')", "pre_cleanup")])
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(hooks.fire, "submit", named("hang"))
        await until(lambda: lines(pids))
        assert (await hooks.fire("submit", named("fine")))[0].rejected is None

        for _ in range(WORKERS_PER_EVENT + 2):
            tasks.start_soon(hooks.fire, "submit", named("hang"))
        await until(lambda: len(lines(pids)) >= WORKERS_PER_EVENT)
        assert (await hooks.fire("pre_cleanup", [{"job": {}}]))[0].rejected == "later"
        assert len(lines(pids)) == WORKERS_PER_EVENT
        tasks.cancel_scope.cancel()
    await until(lambda: not any_alive(pids))


async def test_long_calls_share_the_workers(hooks, runs):
    hooks.configure([spec("time.sleep(0.05)")])
    async with anyio.create_task_group() as tasks:
        for _ in range(WORKERS_PER_EVENT):
            tasks.start_soon(hooks.fire, "submit", [submission()] * 10_000)
        await until(lambda: runs)
        await hooks.fire("submit", [submission()])
        assert len(runs) < 250
        tasks.cancel_scope.cancel()


async def test_each_transition_hook_hears_everything_in_order(hooks, tmp_path):
    note = logging(tmp_path / "log", "event.hook_name, event.seq")
    flaky = note + "if event.seq == 1: event.reject()\nassert event.seq != 2"
    hooks.configure([spec(flaky, "transition", "a"), spec(note, "transition", "b", order=2)])
    items = [{"seq": seq} for seq in (1, 2, 3)]

    results = await hooks.fire("transition", items)
    assert [result.failed for result in results] == [False, True, True]
    assert lines(tmp_path / "log") == ["a 1", "a 2", "b 1", "b 2", "b 3"]

    await hooks.fire("transition", items[2:], only="a")
    assert lines(tmp_path / "log")[5:] == ["a 3"]


async def test_thousands_of_items_go_through_one_worker(hooks):
    hooks.configure([spec("event.spec.labels.pid = str(os.getpid())")])
    names = list(map(str, range(3000)))
    results = await hooks.fire("submit", named(*names))
    assert [result.data["spec"]["name"] for result in results] == names
    assert len({result.data["spec"]["labels"]["pid"] for result in results}) == 1


async def test_a_replaced_hook_takes_effect_and_its_worker_goes(hooks):
    hooks.configure([spec("event.reject(os.getpid())")])
    (old,) = await hooks.fire("submit", [submission()])
    hooks.configure([spec("event.reject()")])
    (new,) = await hooks.fire("submit", [submission()])
    assert new.rejected == "hook h refused it"
    assert not alive(int(old.rejected))


async def test_a_hook_that_stops_loading_fails_every_item_at_once(hooks, runs):
    hooks.configure([HookSpec("h", "submit", "import no_such_module", 1, 60)])
    results = await hooks.fire("submit", named("a", "b"))
    assert all("cannot be loaded: ModuleNotFoundError" in each.rejected for each in results)
    assert runs == [("submit", "error")]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def hook(event:\n", "SyntaxError.*line 1"),
        ("\nraise OSError('no database')", r"OSError: no database \(line 2\)"),
        ("hook = 3", r"must define hook\(event\)"),
        ("def hook(): pass", "must take one argument"),
        ("async def hook(event): pass", "plain function"),
        ("import os; os._exit(0)", "exited 0"),
    ],
)
async def test_vetting_names_the_cause(hooks, source, words):
    with pytest.raises(HookError, match=f"hook h cannot be loaded: .*{words}"):
        await hooks.vet(HookSpec("h", "submit", source, 1, 60))


async def test_vetting_does_not_call_the_hook_or_keep_its_worker(hooks, tmp_path):
    source = f"import os\n{logging(tmp_path / 'pids', 'os.getpid()')}def hook(event): 1 / 0"
    await hooks.vet(HookSpec("h", "submit", source, 1, 60))
    assert not any_alive(tmp_path / "pids")


async def test_stopping_ends_a_call_that_is_under_way(tmp_path):
    hooks, pids = Hooks(lambda *_: None), tmp_path / "pids"
    hooks.configure([spec(hanging(pids), timeout=600)])

    async def stop_once_it_hangs():
        async with anyio.create_task_group() as running:
            running.start_soon(hooks.run)
            await until(lambda: lines(pids))
            running.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(stop_once_it_hangs)
        results = await hooks.fire("submit", named("a", "b"))
    assert [result.failed for result in results] == [True, True]
    await until(lambda: not any_alive(pids))


async def test_a_hung_hook_does_not_outlive_a_killed_daemon(tmp_path):
    pids = tmp_path / "pids"
    program = f"""if True:
        import anyio
        from jobd.hooks.runner import Hooks, HookSpec
        hooks = Hooks(print)
        hooks.configure([{spec(hanging(pids), timeout=600)!r}])
        anyio.run(hooks.fire, "submit", [{submission()!r}], backend="trio")
    """
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", program]
    async with await anyio.open_process(command, env=env, stdin=subprocess.DEVNULL) as daemon:
        try:
            await until(lambda: lines(pids))
        finally:
            daemon.kill()
    await until(lambda: not any_alive(pids))
