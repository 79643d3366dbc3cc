"""jobd supervises batch jobs, and cleans up only after they are confirmed gone."""

# Every runner and command pays for what this file imports, so its names load on first use.

__version__ = "0.1.0"

_HOMES = {
    "client.api": ("AsyncClient", "Client"),
    "client.connection": ("ReplyLost", "Unreachable"),
    "client.job": ("AsyncJob", "Job"),
    "client.listener": ("Listener",),
    "futures.executor": ("Executor",),
    "futures.future": ("Future", "JobDied"),
    "wire.errors": ("Code", "JobdError"),
    "wire.spec": ("Selector", "Spec"),
    "wire.states": ("Reason", "State"),
    "wire.views": ("EventView", "JobView"),
}

__all__ = [
    "AsyncClient", "AsyncJob", "Client", "Code", "EventView", "Executor", "Future", "Job",
    "JobDied", "JobView", "JobdError", "Listener", "Reason", "ReplyLost", "Selector", "Spec",
    "State", "Unreachable",
]  # fmt: skip

TYPE_CHECKING = False  # Spares importing `typing`.
if TYPE_CHECKING:
    from jobd.client.api import AsyncClient, Client
    from jobd.client.connection import ReplyLost, Unreachable
    from jobd.client.job import AsyncJob, Job
    from jobd.client.listener import Listener
    from jobd.futures.executor import Executor
    from jobd.futures.future import Future, JobDied
    from jobd.wire.errors import Code, JobdError
    from jobd.wire.spec import Selector, Spec
    from jobd.wire.states import Reason, State
    from jobd.wire.views import EventView, JobView
else:

    def __getattr__(name):
        for module, names in _HOMES.items():
            if name in names:
                return getattr(__import__(f"jobd.{module}", fromlist=[name]), name)
        raise AttributeError(f"module 'jobd' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
