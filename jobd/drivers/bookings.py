"""What a driver reads from a script's directives and from native options, before a job is taken."""

from msgspec import Struct
from msgspec.structs import replace

from jobd.wire.terms import Resources


class Booking(Struct, frozen=True, kw_only=True):
    """What the batch system's own options ask for, where `Resources` can say exactly the same."""

    queue: str | None = None
    account: str | None = None
    time_limit: float | None = None  # Seconds.

    def added_to(self, resources: Resources) -> Resources:
        """What the spec gave stays."""
        return replace(
            resources,
            queue=resources.queue or self.queue,
            account=resources.account or self.account,
            time_limit=resources.time_limit or self.time_limit,
        )

    def taken_from(self, resources: Resources) -> Resources:
        """Without the values that only repeat these."""
        same = (n for n in Booking.__struct_fields__ if getattr(resources, n) == getattr(self, n))
        return replace(resources, **dict.fromkeys(same))


class ScriptWishes(Booking, frozen=True, kw_only=True):
    """What a script's own directives ask for. The spec's options win over them."""

    directives: tuple[str, ...] = ()  # For the batch system. The rest are jobd's to carry out.
    name: str | None = None
    array: str | None = None  # As `--array` takes it.
    cwd: str | None = None
    stdout: str | None = None  # As `--stdout` takes it, and with `{env:NAME}`.
    stderr: str | None = None
    append: bool = False  # What those files hold already is kept.
    interpreter: tuple[str, ...] = ()  # In place of the one on its first line.
    arguments: tuple[str, ...] = ()
    env: dict[str, str] = {}
    notices: tuple[str, ...] = ()  # What was overridden or ignored.


class Vetting(Struct, frozen=True):
    objection: str | None = None
    wishes: ScriptWishes | None = None
    provisional: bool = False  # It could not be asked. The job waits here if nobody else takes it.
    booking: Booking = Booking()  # The script's, with `native` laid over it.
