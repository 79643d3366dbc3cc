"""Passing on what `ssh` or another machine has printed."""


def last_words(printed: bytes) -> str:
    """The end of what the far side printed, as one line that is safe on a terminal."""
    lines = printed[-2000:].decode(errors="replace").splitlines()
    text = "; ".join([*filter(None, (" ".join(line.split()) for line in lines))][-3:])
    return "".join(each if each.isprintable() else "?" for each in text[-600:])
