"""What `jobd check` reports."""

from msgspec import Struct


class Finding(Struct):
    subject: str
    ok: bool
    message: str
    timed_out: bool = False
