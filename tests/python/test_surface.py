"""The public names: that they cover the API, are typed, load lazily, and are in the manual."""

import inspect
import pickle
import re
import subprocess
import sys
from functools import partial

import msgspec
import pytest

import jobd
from jobd import hooks, operations, views
from jobd.client import link
from jobd.client.discovery import Sharing
from jobd.control.routes import ROUTES
from jobd.wire.spec import OPERATIONS, Modify
from tests.python.support import ROOT, examples, sh, user_env


def methods(kind):
    return [name for name in dir(kind) if not name.startswith("_")]


def test_every_route_is_reached_and_read_as_the_type_that_it_gives(daemon, monkeypatch):
    reached, read_as = [], {}
    exchange = link.Link.exchange

    def exchanging(self, method, route, *args, **options):
        general = re.sub(r"/jobs/\d+", "/jobs/{id}", route.partition("?")[0])
        general = re.sub(r"/(backends|hooks|users)/\w+", r"/\1/{name}", general)
        reached.append(f"{method} {general}")
        return exchange(self, method, route, *args, **options)

    def note_types(verb):
        real = getattr(link.Link, verb)

        def typed(self, route, kind, *args, **options):
            try:
                return (yield from real(self, route, kind, *args, **options))
            finally:
                read_as[reached[-1]] = kind

        monkeypatch.setattr(link.Link, verb, typed)

    monkeypatch.setattr(link.Link, "exchange", exchanging)
    note_types("get")
    note_types("post")

    client = jobd.Client(daemon.socket)
    job = client.submit(sh("touch file"))
    job.wait()
    client.submit(sh("false")).wait()
    names, source = ["localhost"], "def hook(event): pass"
    changes = [kind(dry_run=True) for kind in OPERATIONS.values() if kind is not Modify]
    changes.append(Modify(priority=1))
    # The daemon has another file by this name, so it is uploaded.
    elsewhere, own_file = jobd.Client(daemon.socket), "/proc/self/cmdline"
    elsewhere._link.address.sharing = Sharing.SOME
    calls = [
        (elsewhere.submit, sh("true", inputs=(own_file,), hold=True)),
        (partial(job.fetch, to=daemon.root / "fetched"),),
        *((job.apply, operation) for operation in changes),
        *((client.apply, job, operation) for operation in changes),
        (job.logs,), (job.attempts,), (job.native,), (job.history,), (client.plan, [sh("true")]),
        (client.reconnect, "here"),
        (client.failures,), (client.tails, job), (client.batches,),
        (client.counts,), (client.causes,), (client.activity,),
        (client.jobs,), (client.events,), (client.usage,), (client.status,), (client.health,),
        (client.metrics,), (client.openapi,), (client.backends,), (client.nodes, "here"),
        (client.queues, "here"), (client.drain_backend, "here"), (client.flush_backend, "here"),
        (client.suspend_backend, "here"), (client.resume_backend, "here"),
        (partial(client.run_native, all_hosts=True), "here", "reconfigure"),
        (client.drain_nodes, "here", names),
        (client.resume_nodes, "here", names), (client.declare_dead, "here", names),
        (client.drain_queues, "here", names), (client.resume_queues, "here", names),
        (client.favor_user, "root"), (client.hooks,),
        (partial(client.import_hook, event="submit"), "h", source),
        (client.disable_hook, "h"), (client.enable_hook, "h"), (client.delete_hook, "h"),
        (client.audit,), (client.reload,), (client.backup,), (client.stop,),
    ]  # fmt: skip
    refusals = {}
    for method, *args in calls:
        try:
            if inspect.isgenerator(answer := method(*args)):
                assert list(answer)
        except jobd.JobdError as error:
            refusals[reached[-1]] = error
    daemon.process.wait(60)

    # The local backend cannot do everything, and nor can a job that has ended.
    fair = (jobd.Code.UNSUPPORTED, jobd.Code.WRONG_STATE)
    assert {route: error for route, error in refusals.items() if error.code not in fair} == {}
    assert set(reached) == set(ROUTES)
    for route, kind in read_as.items():
        assert kind in ROUTES[route].shape.gives, route
    assert not any(ROUTES[route].shape.gives for route in ROUTES.keys() - read_as.keys())


def test_both_clients_have_the_same_methods():
    assert methods(jobd.Client) == methods(jobd.AsyncClient)
    assert methods(jobd.Job) == methods(jobd.AsyncJob)


def test_every_operation_is_public_and_loses_no_argument():
    assert {kind.__name__ for kind in OPERATIONS.values()} == {*operations.__all__} - {"Operation"}
    assert operations.Signal("USR1").signal == "USR1"
    for kind in {*OPERATIONS.values()} - {operations.Signal}:
        with pytest.raises(TypeError, match="positional"):
            kind("5m")


def test_whatever_a_view_holds_has_a_public_name():
    public = {*jobd.__all__, *views.__all__, *hooks.__all__}
    held = msgspec.json.schema_components([getattr(views, name) for name in views.__all__])[1]
    assert held.keys() - public == set()


def test_words_from_a_newer_daemon_are_read():
    assert msgspec.json.decode(b'"eclipse"', type=jobd.Reason) == "eclipse"
    error = msgspec.json.decode(b'{"code": "new", "message": "no"}', type=views.ErrorView)
    assert (error.code, error.message) == (jobd.Code.INTERNAL, "no")


@pytest.mark.parametrize(
    "error", [jobd.JobdError(jobd.Code.INVALID, "no", 3), jobd.ReplyLost("gone")], ids=repr
)
def test_an_error_can_cross_between_processes(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_importing_jobd_loads_nothing_else():
    code = "import sys; had = {*sys.modules}; import jobd; print({*sys.modules} - had)"
    done = subprocess.run([sys.executable, "-S", "-c", code], cwd=ROOT, capture_output=True)
    assert done.stdout == b"{'jobd'}\n"


def test_the_manual_names_the_whole_surface():
    page = (ROOT / "docs" / "python.md").read_text()
    assert all(getattr(jobd, name).__name__ == name for name in jobd.__all__)
    names = [*jobd.__all__, *methods(jobd.Client), *methods(jobd.Job)]
    assert [name for name in names if not re.search(rf"`{name}[`(]", page)] == []


@pytest.mark.parametrize("example", examples("python.md", "python"), ids=lambda code: len(code))
def test_an_example_runs(shared, example):
    subprocess.run(
        [sys.executable, "-c", example], env=user_env(shared), cwd=shared.root, check=True
    )


TYPED = """
from collections.abc import AsyncIterator, Iterator
from typing import assert_type
import jobd

async def use(blocking: jobd.Client, awaiting: jobd.AsyncClient, spec: jobd.Spec) -> None:
    assert_type(blocking.submit(spec), jobd.Job)
    assert_type(blocking.submit(spec).cancel(keep=True), jobd.JobView)
    assert_type(blocking.jobs([blocking.job(1), 2]), Iterator[jobd.JobView])
    assert_type(await awaiting.submit_many([spec]), list[jobd.AsyncJob])
    assert_type(await awaiting.job(1).wait(), jobd.JobView)
    assert_type(awaiting.changes(), AsyncIterator[jobd.EventView])
    assert_type(jobd.Executor().submit(len, "text"), jobd.Future[int])
    blocking.submit("true")  # type: ignore[arg-type]
    jobd.Clinet  # type: ignore[attr-defined]
"""


def test_a_type_checker_sees_both_forms(tmp_path):
    (tmp_path / "user.py").write_text(TYPED)
    check = [sys.executable, "-m", "mypy", tmp_path / "user.py"]
    done = subprocess.run(check, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
