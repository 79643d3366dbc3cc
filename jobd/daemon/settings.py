"""From a configuration file to checked settings and drivers, with nothing yet made on disk."""

import os
from collections.abc import Mapping
from functools import cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from jobd import config_file
from jobd.config import Application, Config, ConfigError
from jobd.drivers.base import Context, Driver
from jobd.drivers.contract import Report
from jobd.drivers.registry import make_driver, split_remote
from jobd.host.agents import Agents
from jobd.jobdirs.applications import find_script
from jobd.jobdirs.layout import Layout
from jobd.metrics import Metrics
from jobd.places.place import Here, Place
from jobd.places.remote import Remote
from jobd.supervisor.common.messages import Reported
from jobd.supervisor.io.loop import Inbox
from jobd.wire.places import backend_folder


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
        # Each driver checks its own table.
        make_backends(config, "check", own_place(config, "check", Agents()), Inbox(), Metrics())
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


def own_place(config: Config, instance: str, agents: Agents) -> Here:
    return Here(agents, cache(partial(Layout, config.jobs_dir, instance)))


class Backends(NamedTuple):
    drivers: dict[str, Driver]
    remote: dict[str, Place]  # As in `Places`.


def make_backends(
    config: Config,
    instance: str,
    here: Here,
    inbox: Inbox,
    metrics: Metrics,
    kept: Mapping[str, Place] = {},
) -> Backends:
    """A place in `kept` is used again if its settings are the same, so that its link stays up."""

    def report(backend: str, news: Report) -> None:
        inbox.post(Reported(backend, news))

    made: dict[str, Driver] = {}
    remote: dict[str, Place] = {}
    # Workers come last, since they need the backend that they run on.
    for name, table in sorted(config.backends.items(), key=_is_for_workers):
        state_dir = backend_folder(config.state_dir, name)
        table, far = split_remote(name, table, config.plugin_dirs)
        place: Place = here
        if far:
            _refuse_other_users(name, config)
            old = kept.get(name)
            is_same = isinstance(old, Remote) and (old.name, old.settings) == (name, far)
            place = kept[name] if is_same else Remote(name, far, instance, state_dir, here)
        context = Context(
            name=name,
            instance=instance,
            state_dir=state_dir,
            layout=place.layout,
            agents=place.agents,
            accounts=place.accounts,
            report=partial(report, name),
            timed=partial(metrics.timed, name),
        )
        made[name] = make_driver(table, context, config.plugin_dirs, made)
        hiring = made[name].capabilities.worker
        if its := remote.get(hiring.on) if hiring else place if far else None:
            remote[name] = its
    return Backends({name: made[name] for name in config.backends}, remote)


def _refuse_other_users(backend: str, config: Config) -> None:
    if config_file.runs_jobs_as_callers(config.access):
        raise ConfigError(
            f"[backends.{backend}] ssh: jobs there all run as one account, but this daemon runs "
            'jobs as their callers; use a daemon of your own, or one with run_as = "daemon"'
        )


def _is_for_workers(backend: tuple[str, dict[str, object]]) -> bool:
    return str(backend[1]["driver"]).lower() == "workers"
