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


class Origin(Struct, frozen=True, kw_only=True):
    """Where a script comes from: what its batch system's own submit command would have known."""

    uid: int = 0  # It runs as this one.
    env: dict[str, str] = {}  # Empty if the caller has sent none.
    cwd: str | None = None  # None for a job that runs in a working directory of its own.
    cwd_is_chosen: bool = False  # Or else it is only where the caller is.
    is_array: bool = False  # The spec makes it one, whatever the script says.
    script_name: str = ""  # That of its file, if the caller has said.
    names_output: bool = False  # The spec names a file for either stream.
    sbatch: tuple[str, ...] | None = None  # As in `Spec`.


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
    joined: bool = False  # Errors go wherever the output does, unless the spec says otherwise.
    makes_folders: bool = False  # Those that `stdout` and `stderr` are in.
    stdin: str | None = None
    inherits: bool = True  # Or else it gets `env`, and none of the caller's other variables.
    inherited: dict[str, str] = {}  # These count as the caller's, so a prolog wins over them.
    umask: int | None = None  # In place of the caller's.
    notes: dict[str, str] = {}  # These come back in each `Launch`.
    # Glob patterns. It waits for the end of those of its user's jobs here that have such names.
    after_names: tuple[str, ...] = ()
    # Its directives are another system's, so it runs here only if this backend is asked for.
    translated: bool = False


class Vetting(Struct, frozen=True):
    objection: str | None = None
    wishes: ScriptWishes | None = None
    provisional: bool = False  # It could not be asked. The job waits here if nobody else takes it.
    booking: Booking = Booking()  # The script's, with `native` laid over it.
    alone: bool = False  # As in `Resources`.
    singleton: bool = False  # It waits for its user's earlier jobs of the same name.
    resources: Resources | None = None  # For workers: with all that the script asks for.
