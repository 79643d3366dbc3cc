"""Draws the state machine into a page: `python -m jobd.state.diagram docs/states.md`."""

import re
import sys
from pathlib import Path

from jobd.state.machine import MOVES
from jobd.wire.states import State


def diagram() -> str:
    lines = ["stateDiagram-v2", f"    [*] --> {State.WAITING}"]
    for state, moves in MOVES.items():
        lines += [f"    {state} --> {to}: {event}" for event, to in moves.items() if to != state]
    return "\n".join(lines)


def redrawn(page: str) -> str:
    return re.sub(r"```mermaid\n.*?```", f"```mermaid\n{diagram()}\n```", page, flags=re.DOTALL)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(redrawn(path.read_text()))
