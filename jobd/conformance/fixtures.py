"""What a subclass of `Conformance` says of its driver, and the fixtures that follow from it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import ClassVar

import pytest

from jobd.conformance.bench import Bench, Limits, open_bench
from jobd.conformance.cluster import Cluster, open_cluster
from jobd.conformance.daemon import Daemon, serving
from jobd.conformance.standin import StandIn
from jobd.drivers.base import Context, Driver
from jobd.drivers.registry import make_driver

_BRISK = {
    "poll_interval": "0.3s",
    "min_poll_interval": "0.1s",
    "kill_grace": "0.2s",
    "settle": "0.3s",
}


class Fixtures:
    stand_in: ClassVar[type[StandIn]]
    backend: ClassVar[Mapping[str, object]]  # Its table in the configuration.
    plugin_dirs: ClassVar[Sequence[str | Path]] = ()

    # The ways in which a driver may differ.
    finds_by_token: ClassVar[bool] = True
    lists_in_one_call: ClassVar[bool] = True
    has_fixed_mark: ClassVar[bool] = True  # It can tell a renamed job from a reused id.
    hesitation: ClassVar[float] = 0  # Seconds for which it doubts an absence.

    # These only bound a failure.
    most_looks: ClassVar[int] = 20  # For the driver to say what is already true.
    patience: ClassVar[float] = 40  # Seconds for one call.

    def table(self, bin_dir: str) -> dict[str, object]:
        """The whole table. Override it for a driver that finds its commands in another way."""
        return {**_BRISK, "bin_dir": bin_dir, **self.backend}

    def make_driver(self, table: dict[str, object], context: Context) -> Driver:
        return make_driver(table, context, [os.path.abspath(each) for each in self.plugin_dirs])

    def open_bench(self, cluster: Cluster, folder: Path) -> AbstractContextManager[Bench]:
        def make(context: Context, settings: Mapping[str, object]) -> Driver:
            return self.make_driver(self.table(str(cluster.bin_dir)) | dict(settings), context)

        limits = Limits(self.hesitation, self.most_looks, self.patience)
        return open_bench(cluster, folder, make, limits)

    def open_daemon(self, cluster: Cluster, folder: Path) -> AbstractContextManager[Daemon]:
        settings: dict[str, object] = {"backends": {"cluster": self.table(str(cluster.bin_dir))}}
        if self.plugin_dirs:
            settings["plugin_dirs"] = [os.path.abspath(each) for each in self.plugin_dirs]
        return serving(folder, settings)

    @pytest.fixture
    def cluster(self, tmp_path: Path) -> Iterator[Cluster]:
        with open_cluster(self.stand_in, tmp_path / "cluster") as cluster:
            yield cluster

    @pytest.fixture
    def bench(self, cluster: Cluster, tmp_path: Path) -> Iterator[Bench]:
        with self.open_bench(cluster, tmp_path) as bench:
            yield bench
