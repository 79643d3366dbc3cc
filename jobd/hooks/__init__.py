"""What a hook file may import. The file defines `hook(event)`; see docs/hooks.md."""

from jobd.hooks.events import Event
from jobd.wire.management import Cmd, Flag, ObjType, Op, ReplyCode

__all__ = ["Cmd", "Event", "Flag", "ObjType", "Op", "ReplyCode"]
