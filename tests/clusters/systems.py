"""What the tests of the promises need to know of a batch system."""

from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple


class System(NamedTuple):
    name: str  # Also that of its cluster's fixture.
    submit: str
    listing: str
    cancel: str
    others: tuple[str, ...]  # Every other command that its driver runs.
    unfinished: tuple[str, ...]  # A command that prints nothing once the queue is empty.
    whole_node: dict[str, Any]  # Spec fields with which only one job runs at a time.
    empty_listing: str = ""  # What `listing` prints for an empty queue.
    # An option with which `listing` looks jobs up instead, and what it prints if there are none.
    lookup: tuple[str, str] | None = None
    unknown_id: str = ""  # How `listing` complains of each id that it is given, which is `%s`.


def modules():
    """Each brings its own fixtures, and its `SYSTEM` if the promises are tested on it."""
    found = sorted(Path(__file__).parent.glob("*.py"))
    return [
        f"tests.clusters.{path.stem}"
        for path in found
        if "@pytest." + "fixture" in path.read_text()
    ]


def systems():
    loaded = map(import_module, modules())
    return [module.SYSTEM for module in loaded if hasattr(module, "SYSTEM")]
