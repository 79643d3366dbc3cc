"""Reading the figures that batch systems print. Text in any other form gives None."""

import re

# These are what sh exits with when it cannot exec the frame.
_CANNOT_START = {
    126: "the node could not execute the frame; it may mount jobs_dir noexec, or use another user",
    127: "the node could not find the frame; jobs_dir may not be shared with it",
}


def count(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch("[0-9]{1,18}", text) else None


def seconds(text: str | None) -> float | None:
    """From `[[H:]M:]S[.fff]`, which days and a `-` or a `+` may come before."""
    found = re.fullmatch(r"(?:([0-9]+)[-+])?((?:[0-9]+:){0,2}[0-9]+(?:\.[0-9]*)?)", text or "")
    if not found:
        return None
    clock = zip(reversed(found[2].split(":")), (1, 60, 3600), strict=False)
    return float(found[1] or 0) * 86400 + sum(float(part) * unit for part, unit in clock)


def size(text: str | None) -> int | None:
    """Bytes, from `12`, `12kb`, `1.5G` or `3 Mbytes`."""
    found = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?([kmgtp]?)(b|bytes)?", (text or "").lower())
    return int(float(found[1]) * 1024 ** " kmgtp".index(found[2] or " ")) if found else None


def why_not_started(exit_code: int, claimed: bool) -> str | None:
    """After a claim these codes are the command's own, which the frame passes on."""
    return None if claimed else _CANNOT_START.get(exit_code)
