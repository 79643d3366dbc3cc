"""From a configuration file to checked settings and drivers, with nothing yet made on disk."""

import os
from collections.abc import Callable
from functools import cache, partial

from msgspec.structs import replace

from jobd import config_file
from jobd.config import Application, Config, ConfigError
from jobd.drivers.base import Context, Driver
from jobd.drivers.contract import Report
from jobd.drivers.registry import make_driver
from jobd.host.agents import Agents
from jobd.jobdirs.applications import find_script
from jobd.jobdirs.layout import Layout
from jobd.metrics import Metrics
from jobd.supervisor.common.messages import Reported
from jobd.supervisor.io.loop import Inbox


class StartError(Exception):
    """`status` is the command's exit status."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def load(path: str | None) -> Config:
    try:
        config = config_file.load(path)
    except ConfigError as error:
        raise StartError(str(error), 2) from None
    try:
        make_drivers(config, "check", Agents(), Inbox(), Metrics())  # Each checks its own table.
        return replace(
            config, applications={n: _startable(n, a) for n, a in config.applications.items()}
        )
    except ConfigError as error:
        raise StartError(config_file.located(error, path), 2) from None


def _startable(name: str, application: Application) -> Application:
    try:
        start = application.start or find_script(application.dir, "startJob")
    except OSError as error:
        raise ConfigError(f"[applications.{name}] {application.dir}: {error.strerror}") from None
    if start is None:
        raise ConfigError(f"[applications.{name}] {application.dir} has no executable startJob")
    return replace(application, start=os.path.join(application.dir, start))


def layouts(config: Config, instance: str) -> Callable[[int], Layout]:
    return cache(partial(Layout, config.jobs_dir, instance))


def make_drivers(
    config: Config, instance: str, agents: Agents, inbox: Inbox, metrics: Metrics
) -> dict[str, Driver]:
    def report(backend: str, news: Report) -> None:
        inbox.post(Reported(backend, news))

    def context(name: str) -> Context:
        return Context(
            name=name,
            instance=instance,
            state_dir=os.path.join(config.state_dir, "backends", name),
            layout=layouts(config, instance),
            agents=agents,
            report=partial(report, name),
            timed=partial(metrics.timed, name),
        )

    made: dict[str, Driver] = {}
    # Workers come last, since they need the backend that they run on.
    for name, table in sorted(config.backends.items(), key=_is_for_workers):
        made[name] = make_driver(table, context(name), config.plugin_dirs, made)
    return {name: made[name] for name in config.backends}


def _is_for_workers(backend: tuple[str, dict[str, object]]) -> bool:
    return str(backend[1]["driver"]).lower() == "workers"
