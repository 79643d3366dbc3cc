"""The types that a client's methods return. Later versions may give them more fields."""

from jobd.wire.management import Attrib, ManagementEvent
from jobd.wire.states import WorkdirState
from jobd.wire.views import (
    Activity,
    AttemptView,
    BackendStatus,
    BatchView,
    CauseView,
    Counts,
    ErrorView,
    EventView,
    FailureView,
    HookView,
    JobView,
    LinkView,
    LogPart,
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
    WorkersView,
)

__all__ = [
    "Activity", "AttemptView", "Attrib", "BackendStatus", "BatchView", "CauseView", "Counts",
    "ErrorView", "EventView", "FailureView", "HookView", "JobView", "LinkView", "LogPart",
    "ManagementEvent", "NativeView", "Node", "Plan", "PolicyView", "Queue", "QueueCap",
    "ResourcesView", "Restraints", "Result", "Status", "Usage", "UsageRow", "WaitResult",
    "WorkdirState", "WorkersView",
]  # fmt: skip
