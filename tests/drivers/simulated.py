"""Helpers for a driver's own tests on the conformance suite's simulated cluster."""

from contextlib import closing, contextmanager
from functools import partial

from jobd.conformance.cluster import open_cluster
from jobd.conformance.queue import Stage
from jobd.drivers.contract import Action
from tests.harness import Daemon


@contextmanager
def bench_for(suite, folder):
    """The conformance suite's bench, for cases that are one system's own."""
    with (
        open_cluster(suite.stand_in, folder / "cluster") as cluster,
        suite.open_bench(cluster, folder) as bench,
    ):
        yield bench


@contextmanager
def daemon_for(suite, folder, make_daemon):
    with open_cluster(suite.stand_in, folder / "cluster") as cluster:
        backends = {"cluster": suite.table(str(cluster.bin_dir))}
        yield make_daemon(backends=backends).start(), cluster


class Site:
    """A daemon on a simulated cluster, for the tests of a module to share."""

    def __init__(self, daemon, cluster):
        self.daemon, self.cluster = daemon, cluster

    @classmethod
    @contextmanager
    def of(cls, suite, folder):
        with (
            daemon_for(suite, folder, partial(Daemon, folder)) as (daemon, cluster),
            closing(daemon),
        ):
            yield cls(daemon, cluster)

    def output(self, job):
        assert self.daemon.ended(job)["state"] == "succeeded"
        return self.daemon.logs(job)


def commands_run(bench, call):
    """The command lines that a call to the driver runs."""
    before = len(bench.cluster.calls())
    bench.ask(call)
    return [[each.command, *each.arguments] for each in bench.cluster.calls()[before:]]


def control(bench, verb, *jobs, **options):
    """The command lines of a control, without its listings."""
    attempts, action = bench.tracked(*jobs), Action(verb, **options)
    lines = commands_run(bench, lambda driver: driver.control(action, attempts))
    return [" ".join(line) for line in lines if line[0] != bench.cluster.stand_in.list_command]


def lose_sight_of(bench, job, **extra):
    """The system writes a job off while its processes run, so it has no exit marker."""
    with bench.changing(job) as entry:
        entry.stage = Stage.ENDED
        entry.extra |= extra


def health_of(bench, node):
    return bench.ask(lambda driver: driver.node_health([])).find(node).health


def set_site(bench, **extra):
    with bench.cluster.queue() as queue:
        queue.extra |= extra
