"""Reading text files as people save them."""

import re

_WIDE = (
    (rb"\xff\xfe\0\0|\0\0\xfe\xff", "utf-32"),
    (rb"\xff\xfe|\xfe\xff", "utf-16"),
    (rb"([^\0]\0){2}", "utf-16-le"),
    (rb"(\0[^\0]){2}", "utf-16-be"),
)


def marked_encoding(data: bytes) -> str | None:
    """UTF-16 or UTF-32, where a byte-order mark or the zeros beside the first letters say so."""
    return next((encoding for start, encoding in _WIDE if re.match(start, data)), None)


def plain_key(key: str) -> str:
    """`Time-Limit` as `time_limit`."""
    return key.strip().lower().replace("-", "_")


def decode_text(data: bytes) -> str:
    """The text, with Unix line ends and no byte-order mark. Raises ValueError with the line."""
    encoding = marked_encoding(data) or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        # Guessing a legacy code page could silently change a path or an argument.
        line = _unix(data[: error.start].decode(encoding, "replace")).count("\n") + 1
        name = encoding.upper()
        raise ValueError(f"line {line} is not valid {name}; save the file as UTF-8") from None
    # Joining files leaves marks inside, and DOS ends a file with Ctrl-Z.
    return _unix(text).lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")


def _unix(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def script_fields(data: bytes) -> dict[str, str]:
    """A spec's fields for the script in a file. Raises ValueError if it is not what it claims."""
    encoding = marked_encoding(data)
    try:
        return {"script": data.decode(encoding or "utf-8")}
    except UnicodeDecodeError:
        if encoding:
            raise ValueError(f"is not valid {encoding.upper()}") from None
        return {"script": data.decode("latin-1"), "script_encoding": "latin-1"}
