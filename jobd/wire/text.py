"""Reading text files as people save them."""

import codecs

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def marked_encoding(data: bytes) -> str | None:
    """UTF-16 or UTF-32, where a byte-order mark says so."""
    return next((encoding for mark, encoding in _MARKS if data.startswith(mark)), None)


def decode_text(data: bytes) -> str:
    """The text, with Unix line ends and no byte-order mark. Raises ValueError with the line."""
    try:
        text = data.decode(marked_encoding(data) or "utf-8-sig")
    except UnicodeDecodeError as error:
        # Guessing a legacy code page could silently change a path or an argument.
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not valid UTF-8; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
