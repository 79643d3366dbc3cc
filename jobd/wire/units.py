"""Durations, sizes and ranges as people write them. Bad text raises ValueError with the cause."""

import math
import re
from collections.abc import Iterable

from jobd.wire.limits import MAX_ARRAY_SIZE, MAX_RANGES

FOR_EVER = 1e9  # Seconds. It stands for a time with no end, since JSON has no infinity.
_MAX_WORD = 100
_MAX_NUMBER = 2**62  # Leaves room in SQLite's integers.
_MAX_SECONDS = 100 * 365 * 86400

_NUMBER = r"([0-9]{1,20}(?:\.[0-9]{1,20})?)"
_SECONDS = {
    name: seconds
    for names, seconds in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 604800),
    )
    for name in names.split()
}


def _word(value: object) -> str:
    if len(text := str(value).strip()) > _MAX_WORD:
        raise ValueError(f"{text[:20]!r}... is longer than {_MAX_WORD} characters")
    return text


def _at_most_ranges(parts: list[str]) -> list[str]:
    if len(parts) > MAX_RANGES:
        raise ValueError(f"a list may have at most {MAX_RANGES:,} numbers and ranges")
    return parts


def parse_duration(value: object) -> float:
    """Seconds in `90s`, `1h30m`, `01:30:00` or `2-12:00:00`."""
    text = _word(value).lower()
    part = rf"{_NUMBER}\s*([a-z]+)\s*"
    if clock := re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}):([0-5]?[0-9]):([0-5]?[0-9])", text):
        days, hours, minutes, seconds = (int(number or 0) for number in clock.groups())
        total = float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    elif short := re.fullmatch(r"([0-9]+):([0-9]+)", text):
        first, second = short.groups()
        raise ValueError(f"{text!r} is ambiguous: write {first}h{second}m or {first}m{second}s")
    elif text == "0":
        total = 0.0
    elif re.fullmatch(_NUMBER, text):
        raise ValueError(f"{text!r} needs a unit, such as {text}s, {text}m or {text}h")
    elif re.fullmatch(f"(?:{part})+", text) and all(
        unit in _SECONDS for _, unit in re.findall(part, text)
    ):
        total = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))
    else:
        raise ValueError(f"{value!r} is not a duration: write it like 90s, 1h30m or 01:30:00")
    if total > _MAX_SECONDS:
        raise ValueError(f"{text!r} is longer than 100 years")
    return total


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 2 if seconds < 10 else 0):g}s"
    rest, parts = round(seconds), []
    for unit in "dhms":
        count, rest = divmod(rest, int(_SECONDS[unit]))
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts)


def parse_size(value: object) -> int:
    """Bytes in `4G` or `512MiB`. As in batch systems, every unit is a power of 1024."""
    text = _word(value)
    if re.fullmatch(_NUMBER, text):
        raise ValueError(f"{text!r} needs a unit, such as {text}M or {text}G")
    found = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgtp])(?:i?b)?|b|bytes?)", text.lower())
    if not found:
        raise ValueError(f"{value!r} is not a size: write it like 512M or 4G")
    number, prefix = found.groups()
    power = "kmgtp".index(prefix) + 1 if prefix else 0
    size: int = math.ceil((float(number) if "." in number else int(number)) * 1024**power)
    if size > _MAX_NUMBER:
        raise ValueError(f"{text!r} is too large")
    return size


def format_size(size: int) -> str:
    for power, unit in ((4, "T"), (3, "G"), (2, "M"), (1, "K")):
        if size >= 1024**power:
            return f"{round(size / 1024**power, 1):g}{unit}"
    return f"{size}B"


def parse_array(value: object) -> tuple[list[int], int | None]:
    """The indices and the limit in `1-100[:STEP][%LIMIT]`, or in a comma list such as `1,5-7`."""
    text, percent, limit = str(value).replace(" ", "").partition("%")
    if percent and not re.fullmatch(r"0*[1-9][0-9]{0,8}", limit):
        raise ValueError(f"the limit in {value!r} must be a number from 1 up")
    indices: list[int] = []
    for part in _at_most_ranges(text.split(",", MAX_RANGES)):
        found = re.fullmatch(r"([0-9]{1,15})(?:-([0-9]{1,15})(?::(0*[1-9][0-9]{0,14}))?)?", part)
        if not found:
            raise ValueError(f"{value!r} is not an array: write it like 1-100, 0-98:2 or 1-100%10")
        span = range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1))
        if not span:
            raise ValueError(f"the range {part} runs backwards")
        if len(indices) + len(span) > MAX_ARRAY_SIZE:
            raise ValueError(f"an array may have at most {MAX_ARRAY_SIZE:,} jobs")
        indices += span
    if len(set(indices)) < len(indices):
        raise ValueError(f"{value!r} names an index twice")
    return indices, int(limit) if percent else None


def parse_ids(text: str) -> list[range]:
    """The ids in `3,10-19`."""
    spans = []
    for part in _at_most_ranges(text.replace(",", " ").split(None, MAX_RANGES)) or [text]:
        found = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part)
        if not found:
            raise ValueError(f"{part!r} is not a job id or a range such as 10-19")
        spans.append(range(int(found[1]), int(found[2] or found[1]) + 1))
        if not spans[-1]:
            raise ValueError(f"the range {part} runs backwards")
    return spans


def merged(spans: Iterable[range]) -> list[range]:
    """The same numbers in order, each in one range only."""
    found: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if found and span.start <= found[-1].stop:
            found[-1] = range(found[-1].start, max(found[-1].stop, span.stop))
        else:
            found.append(span)
    return found


def format_ids(ids: Iterable[int]) -> str:
    """The shortest text that `parse_ids` reads as these ids."""
    return format_in_order(sorted(set(ids)))


def format_as_ranges(ids: Iterable[int]) -> str:
    """For a query that must pass over missing jobs, which a lone id would fail.

    Each range takes in one id more than was given, so the caller has to pick from the answer.
    """
    spans = merged(range(each, each + 1) for each in ids)
    return ",".join(f"{span.start}-{span.stop}" for span in spans)


def format_in_order(ids: Iterable[int]) -> str:
    """As `format_ids`, but in the order given, which `after_each` goes by."""
    spans: list[list[int]] = []
    for number in ids:
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)


def parse_progress(text: str) -> float | None:
    """The percentage in a job's `progress` attribute, which may be `50`, `50%` or `120/240`."""
    done, slash, total = text.removesuffix("%").replace(",", ".").partition("/")
    try:
        percent = 100 * float(done) / float(total) if slash else float(done)
    except (ValueError, ZeroDivisionError):
        return None
    return percent if 0 <= percent <= 100 else None


def parse_signal(value: object) -> str:
    """The short name, such as "USR1", of `usr1`, `SIGUSR1` or `10`."""
    import signal  # Here, since most commands start faster without it.

    text = _word(value).upper()
    try:
        if text.isdecimal():
            return signal.Signals(int(text)).name.removeprefix("SIG")
        return signal.Signals[f"SIG{text.removeprefix('SIG')}"].name.removeprefix("SIG")
    except (KeyError, ValueError):
        raise ValueError(f"{value!r} is not a signal, such as TERM or USR1") from None
