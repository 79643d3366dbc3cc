"""The types that a client's methods return. Later versions may give them more fields."""

from jobd.wire.management import Attrib, ManagementEvent
from jobd.wire.states import WorkdirState
from jobd.wire.views import (
    AttemptView,
    BackendStatus,
    ErrorView,
    EventView,
    HookView,
    JobView,
    NativeView,
    Node,
    Plan,
    PolicyView,
    Queue,
    QueueCap,
    ResourcesView,
    Restraints,
    Result,
    Status,
    Usage,
    UsageRow,
    WaitResult,
)

__all__ = [
    "AttemptView", "Attrib", "BackendStatus", "ErrorView", "EventView", "HookView", "JobView",
    "ManagementEvent", "NativeView", "Node", "Plan", "PolicyView", "Queue", "QueueCap",
    "ResourcesView", "Restraints", "Result", "Status", "Usage", "UsageRow", "WaitResult",
    "WorkdirState",
]  # fmt: skip
