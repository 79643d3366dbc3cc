"""What can be told of a connector without running it."""

import os
import re
from pathlib import Path

TEMPLATE_SUFFIXES = (".frame", ".jdf")


def is_connector(path: str) -> bool:
    sign = rb"^\s*((from|import)\s[\w\s,]*\bRMConnector\b|MIN_API_VERSION\s*=)"
    return re.search(sign, Path(path).read_bytes(), re.MULTILINE) is not None


def templates_of(path: str, source: bytes) -> list[str]:
    """The names of those beside it that are its own, since connectors may share a folder."""
    plugin = Path(path).stem.lower()

    def is_own(stem: str) -> bool:
        subject = stem.lower().removesuffix("template")
        named = re.search(rb"\b%s(\.frame|\.jdf|['\"])" % re.escape(stem.encode()), source)
        return bool(named) or plugin.startswith(subject) or subject.startswith(plugin)

    names = [name for name in os.listdir(Path(path).parent) if name.endswith(TEMPLATE_SUFFIXES)]
    return sorted(name for name in names if is_own(Path(name).stem))
