"""All that a driver plugin imports. These names hold for as long as `API_VERSION` does."""

from jobd.config import BackendSettings, Duration, Size
from jobd.drivers.base import Context, Driver
from jobd.drivers.batch import (
    BatchDriver,
    BatchSettings,
    NotStarted,
    chunks,
    job_name,
    succeeded,
    token_in,
)
from jobd.drivers.contract import (
    Accepted,
    Action,
    Capabilities,
    Changed,
    DriverError,
    Ending,
    Gone,
    Health,
    Lasting,
    Listing,
    Management,
    NoAnswer,
    NodeHealth,
    NodeSurvey,
    Note,
    Observation,
    Outcome,
    PartlyRefused,
    Phase,
    Present,
    Refused,
    ScriptWishes,
    Stray,
    Submission,
    SubmitAnswer,
    Task,
    Tracked,
    Unknown,
    Unsupported,
    Verb,
)
from jobd.drivers.directives import avoided, identifier
from jobd.drivers.plugins import API_VERSION
from jobd.drivers.rows import Progress, Row, Rows
from jobd.drivers.skeleton import QueueDriver, Request
from jobd.host.commands import Completed
from jobd.host.users import user_name
from jobd.jobdirs.frame import FrameSettings
from jobd.jobdirs.records import ArrayFacts, Claim, Launch
from jobd.wire.directives import Directive, find_directives, single_line
from jobd.wire.terms import Resources
from jobd.wire.views import Node, Queue, Usage

__all__ = [
    "API_VERSION", "Accepted", "Action", "ArrayFacts", "BackendSettings", "BatchDriver",
    "BatchSettings", "Capabilities", "Changed", "Claim", "Completed", "Context", "Directive",
    "Driver", "DriverError", "Duration", "Ending", "FrameSettings", "Gone", "Health", "Lasting",
    "Launch", "Listing", "Management", "NoAnswer", "Node", "NodeHealth", "NodeSurvey", "NotStarted",
    "Note", "Observation", "Outcome", "PartlyRefused", "Phase", "Present", "Progress", "Queue",
    "QueueDriver", "Refused", "Request", "Resources", "Row", "Rows", "ScriptWishes", "Size",
    "Stray", "Submission", "SubmitAnswer", "Task", "Tracked", "Unknown", "Unsupported", "Usage",
    "Verb", "avoided", "chunks", "find_directives", "identifier", "job_name", "single_line",
    "succeeded", "token_in", "user_name",
]  # fmt: skip
