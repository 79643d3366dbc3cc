"""The cases that every driver passes, against a simulated batch system.

These names are for stand-ins, which are imported afresh for every command, so they need the
standard library alone. The cases themselves are in `jobd.conformance.suite`.
"""

from jobd.conformance.queue import NODE, Entry, Queue, Stage
from jobd.conformance.standin import Call, Feature, Reply, StandIn

__all__ = ["NODE", "Call", "Entry", "Feature", "Queue", "Reply", "Stage", "StandIn"]
