"""The end of a job's output, as lines for people."""

_LONGEST_LINE = 500


def last_lines(data: bytes, count: int) -> list[str]:
    """Leaves out blank lines. A carriage return ends a line too, since progress bars use it."""
    kept: list[str] = []
    for line in reversed(data.splitlines()):
        if text := line.decode(errors="backslashreplace").rstrip():
            half = _LONGEST_LINE // 2
            kept.append(text if len(text) <= _LONGEST_LINE else f"{text[:half]}...{text[-half:]}")
        if len(kept) == count:
            break
    return kept[::-1]
