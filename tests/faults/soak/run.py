"""The soak. For half of the jobs the daemon is killed again and again; then one daemon lives on."""

import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from jobd.host import processes
from tests.faults import kin
from tests.faults.soak import judge
from tests.faults.soak.users import Dismissed, Users
from tests.harness import LOCAL, Daemon

_PATIENCE = 300  # Seconds in which some job must end.
_SAMPLE_EVERY = 50  # Jobs.
_WORKER_CPUS = 4


class Soak:
    """`counts` has the number of jobs for "local", "workers" and each of the `clusters`."""

    def __init__(self, root, counts, clusters, kills, seed=1, calm=3.0, say=print):
        backends = {name: cluster.backend for name, cluster in clusters.items()}
        self._parent = next(iter(clusters), "local")
        backends["workers"] = {
            "driver": "workers", "on": self._parent, "worker": {"cpus": _WORKER_CPUS},
            "max_workers": 3, "idle": "2s",
        }  # fmt: skip
        self.daemon = Daemon(
            root,
            backends={"local": LOCAL | {"cpus": 16}, **backends},
            cleanup={"succeeded": "0s", "failed": "0s"},  # So that every end is a deletion.
        )
        self.daemon.env["PYTHONPATH"] = str(Path(__file__).parents[3])
        self._records = self.daemon.root / "records"
        self._users = Users(self.daemon, self._records, counts, seed)
        self._total, self._clusters, self._kills = sum(counts.values()), clusters, kills
        self._chance, self._calm, self._say = random.Random(seed), calm, say
        self._threads = []
        self.faults = Counter()
        self.samples = []
        self.outcomes = Counter()
        self.runs = 0

    def run(self):
        """Returns what went wrong."""
        users = self._users
        parts = [users.submit, users.cancel, users.watch, self._kill_helpers]
        parts += [partial(self._upset, name) for name in self._clusters]
        self.daemon.start()
        try:
            with ThreadPoolExecutor(len(parts)) as pool:
                self._threads = [pool.submit(part) for part in parts]
                try:
                    self._kill_daemons()
                    self._live_long()
                finally:
                    users.done.set()
            self._wait(lambda: not self.daemon.metrics()["jobd_workdirs_removing"])
            return list(self._verdict())
        finally:
            self.daemon.close()

    def _kill_daemons(self):
        users = self._users
        for kill in range(1, self._kills + 1):
            before, users.quota = users.quota, self._total * kill // (2 * self._kills)
            goal = self._chance.randint(before, users.quota)
            self._wait(lambda goal=goal: len(users.orders) >= goal)
            time.sleep(self._chance.expovariate(4))
            self.daemon.kill()
            self.faults["daemons killed"] += 1
            self.daemon.start()
            if kill % 10 == 0:
                self._say(f"{kill} kills, {len(users.ended)} jobs ended")

    def _live_long(self):
        users, process = self._users, Path(f"/proc/{self.daemon.process.pid}")
        users.quota = self._total
        for goal in range(len(users.ended), self._total, _SAMPLE_EVERY):
            self._wait(lambda goal=goal: len(users.ended) >= goal)
            megabytes = processes.find(self.daemon.process.pid).rss / 1e6
            counts = (len(os.listdir(process / folder)) for folder in ("fd", "task"))
            self.samples.append(judge.Sample(megabytes, *counts))
            if len(self.samples) % 20 == 0:
                self._say(f"{len(users.ended)} jobs ended, {self.samples[-1]}")
        self._wait(lambda: len(users.ended) == len(users.orders) == self._total)

    def _kill_helpers(self):
        kinds = {
            "runners": lambda: kin.runners(self.daemon),
            "agents": lambda: kin.children(self.daemon.process.pid, kin.AGENT),
            "notifiers": lambda: kin.children(self.daemon.process.pid, kin.NOTIFIER),
            "workers": lambda: kin.workers(self.daemon),
            "workers' runners": lambda: [
                runner
                for worker in kin.workers(self.daemon)
                for runner in kin.children(worker.pid, kin.RUNNER)
            ],
        }
        while not self._users.done.wait(self._chance.uniform(0, self._calm)):
            kind = self._chance.choice(list(kinds))
            if found := kinds[kind]():
                processes.send(self._chance.choice(found), signal.SIGKILL)
                self.faults[f"{kind} killed"] += 1

    def _upset(self, name):
        cluster, done = self._clusters[name], self._users.done
        ways = {"frozen": cluster.freeze, "restarted": cluster.stop_controller}
        if hasattr(cluster, "kill_controller"):
            ways["killed"] = cluster.kill_controller
        while not done.wait(self._chance.uniform(5, 25) * self._calm):
            # A killed controller gives out ids again, and drains a node that has one of them.
            if "killed" in ways and (why := cluster.resume_node()):
                self.faults[f"{name} took its node out of service ({why})"] += 1
            way = self._chance.choice(list(ways))
            ways[way]()
            self.faults[f"{name} {way}"] += 1
            done.wait(self._chance.uniform(0, 3) * self._calm)
            cluster.start_controller()

    def _wait(self, condition):
        ended, since = -1, 0.0
        while not condition():
            for thread in self._threads:
                with suppress(Dismissed):
                    thread.done() and thread.result()
            if ended != len(self._users.ended):
                ended, since = len(self._users.ended), time.monotonic()
            assert self.daemon.running, f"the daemon died; see {self.daemon.log}"
            assert time.monotonic() - since < _PATIENCE, f"stuck, with {self._unfinished()}"
            time.sleep(0.02)

    def _unfinished(self):
        jobs = sorted(self._users.orders.keys() - self._users.ended)
        return [self.daemon.show(job) for job in jobs[:3]]

    def _verdict(self):
        orders, told = self._users.orders, judge.stories(self._records.read_text())
        views = {view["id"]: view for view in self.daemon.jobs("limit=1000")}
        yield from judge.broken_promises(orders, views, told)
        yield from judge.leaks(self.samples)
        self.runs = sum(what == "start" for story in told.values() for what, _ in story)
        self.outcomes.update((v["backend"], v["state"], v["reason"] or "") for v in views.values())
        known = orders.keys() & views.keys()
        harmed = Counter(orders[j].backend for j in known if judge.is_casualty(orders[j], views[j]))
        if (local := harmed.pop("local", 0)) > self.faults["runners killed"]:
            yield f"{local} local jobs came to harm, which is more than one for each killed runner"
        ended = self.faults["workers killed"]
        ended += self.faults["runners killed"] if self._parent == "local" else 0
        explained = self.faults["workers' runners killed"] + _WORKER_CPUS * ended
        if (packed := harmed.pop("workers", 0)) > explained and not self._has_stopped(self._parent):
            yield f"{packed} jobs came to harm in workers, and the kills explain {explained}"
        for name, count in harmed.items():
            if not self._has_stopped(name):
                yield f"{count} jobs came to harm on {name}, whose controller never stopped"

    def _has_stopped(self, cluster):
        return self.faults[f"{cluster} killed"] or self.faults[f"{cluster} restarted"]
