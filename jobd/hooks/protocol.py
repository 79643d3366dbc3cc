"""What the daemon and a hook's worker say to each other, in the agents' framing.

An agent answers a call once. A worker answers for each item, so that when it has to be killed the
daemon knows which item was at fault, and repeats none that came before.
"""

from typing import Any

from msgspec import Struct


class HookSpec(Struct, frozen=True):
    name: str
    event: str
    source: str
    order: int
    timeout: float


class Turn(Struct):
    """Answered by one verdict on loading the hook, and then by one for each item."""

    hook: HookSpec
    items: list[dict[str, Any]]


class Verdict(Struct, omit_defaults=True):
    rejected: str | None = None
    error: str | None = None
    changes: dict[str, Any] = {}
    seconds: float = 0.0
    last: bool = False  # The turn is over, though items may be left.
