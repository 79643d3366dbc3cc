"""What passes between the daemon and the code that touches `jobs_dir`."""

from enum import StrEnum

from msgspec import Struct

from jobd.wire.views import Usage

# The identity of a working directory that may have been made, and that no attempt has had.
UNSEEN = ""


class ArrayFacts(Struct, frozen=True):
    """The whole array that a job belongs to, however it is packed."""

    first_job: int
    count: int
    lowest: int
    highest: int
    step: int


class Launch(Struct, frozen=True, kw_only=True):
    """What one attempt runs. Every path is absolute."""

    job: int
    attempt: int
    index: int | None
    argv: tuple[str, ...]
    cwd: str
    # `{env:NAME}` in these two stands for that variable's value where the job runs.
    stdout: str
    stderr: str
    truncate: bool  # Empty them first. They are opened for appending either way.
    environment: str  # A key into the environments that the submission's launches share.
    env: dict[str, str]  # Laid over that: the job's own variables, and the JOBD_ ones.
    notice_signal: str | None = "TERM"  # What the command gets when `.VACATE` appears.
    # Set for a preemptible job: the time that it gets when the batch system evicts it.
    eviction_grace: float | None = None
    array: ArrayFacts | None = None
    name: str = ""  # The job's, which is any text.
    restarts: int = 0  # Earlier attempts in a row that left work for this one to go on with.
    stdin: str | None = None  # A file, with `{env:NAME}`.
    makes_folders: bool = False  # Those that `stdout` and `stderr` are in.
    umask: int | None = None
    limits: dict[str, int] = {}  # Soft ones, by the names in `wire.surroundings`. -1 is unlimited.
    notes: dict[str, str] = {}  # From `ScriptWishes`.
    first_on_path: str = ""  # Folders to put before whatever PATH it would have.


class Maker(StrEnum):
    FRAME = "frame"
    RUNNER = "runner"
    DAEMON = "daemon"  # The attempt is void: no copy of it can ever run the command.


class Claim(Struct, frozen=True):
    """`.STARTED`. One that cannot be understood is a frame's, on an unknown host."""

    maker: Maker
    host: str | None = None  # As `uname -n` has it.
    node: str | None = None  # As the batch system has it.
    boot_id: str | None = None
    at: float | None = None  # By that host's clock, so only for showing.
    stdout: str | None = None  # Set where the launch's path had `{env:NAME}` in it.
    stderr: str | None = None
    nodes: str | None = None  # All of the attempt's, as `expand_hosts` reads them.
    # Set where it may requeue itself: how often the batch system had requeued it before it ran.
    run: int | None = None


class Stopped(StrEnum):
    """Why the frame or runner ended the command."""

    CANCEL = "cancel"
    TIME_LIMIT = "time-limit"
    OUT_OF_MEMORY = "out-of-memory"
    SIGNAL = "signal"  # It was itself told to end, or killed.


class Cause(StrEnum):
    """What the batch system, or the command's exit code, gave as the reason for its end."""

    REQUEUE = "requeue"
    PREEMPTION = "preemption"
    NODE_FAILURE = "node-failure"
    WORKER_ENDED = "worker-ended"


class Exit(Struct, frozen=True):
    """`.EXITED`, which is written once no process of the attempt is left."""

    code: int | None = None  # None after death by a signal.
    signal: int | None = None
    stopped: Stopped | None = None  # None if the command had exited before any such order.
    error: str | None = None  # Why the command could not be started, as a sentence.
    usage: Usage = Usage()
    at: float | None = None
    # The command was sent its notice signal before it exited. Or `.VACATE` kept it from starting,
    # and then it has neither code nor signal.
    noticed: bool = False
    # The longest that its node or this host can show old files. None if the node did not say.
    cache_time: float | None = 0.0
    warned: bool = False  # It had been given the warning of its time limit that it asked for.
    cause: Cause | None = None


class Inspection(Struct, frozen=True):
    """What to do in one job directory, in the order of these fields. Markers are read last."""

    job: int
    token: str
    cancel: bool = False  # Write `.CANCEL`.
    near_limit: bool = False  # Write `.NEAR_LIMIT`.
    vacate: bool = False  # Write `.VACATE`.
    take_claim: bool = False
    probe_lock: bool = False
    set_attrs: dict[str, str] = {}  # Laid over the attribute file. An empty value removes a key.
    seal: str = ""  # Goes into the daemon's claim. One without it is a job's imitation.


class Markers(Struct, frozen=True, tag=True):
    """What an inspection found. A job directory that has vanished reads as an unreadable claim."""

    claim: Claim | None = None
    lock_held: bool | None = None  # None unless it was probed.
    exit: Exit | None = None
    failed: str | None = None  # The reason in `.FAILED`, which may be empty.
    killed: str | None = None
    # A free lock says nothing here: the frame could not take it, or the probe could not test it.
    lockless: bool = False
    attrs: dict[str, str] | None = None  # None if there is no attribute file.
    attrs_trouble: str | None = None  # What was left out of them, and why.
    requeued: bool = False  # A copy that the batch system had queued again has come and gone.


class Ready(Struct, frozen=True, tag=True):
    """An attempt's directories have been made."""

    identity: str  # Of the working directory. Removal asks for it.
    slot: int | None = None  # Set where the driver numbers its tasks by their jobs' indices.


class Purpose(StrEnum):
    """Why an application's wrapper scripts are run."""

    KILL = "kill"
    LOOK = "look"


class WrapperOutput(Struct, frozen=True):
    asked_to_stop: bool = False
    status: str | None = None
    reports: dict[str, float] = {}
    trouble: str | None = None


class Trouble(Struct, frozen=True, tag=True):
    """One item of a batch could not be done, or not be told."""

    message: str


# Staging and collecting, which go a slice at a time


class Cursor(Struct, frozen=True):
    """How far a copy has got. Without one it starts again, so this is not stored."""

    total: int  # Bytes.
    fingerprint: str = ""  # Of all the inputs, before the first was copied.
    sources: tuple[bytes, ...] = ()  # The results that were found, before the first was copied.
    copied: int = 0
    source: int = 0  # The position of the file or tree that is being copied.
    entry: tuple[bytes, ...] = ()  # The next one in that tree.
    offset: int = 0
    version: tuple[int, int] = (0, 0)  # That file's size and time, when `offset` was reached.
    draft: tuple[bytes, ...] | None = None  # The entry that is being copied under another name.
    # For a remote place.
    keys: tuple[str, ...] = ()  # Each input's name in the cache there.
    awaited: tuple[str, ...] = ()  # Those of them that have yet to arrive.
    untouched: tuple[bytes, ...] = ()  # The inputs among the results that the job has left alone.


class Transfer(Struct, frozen=True, kw_only=True):
    """One job's files."""

    job: int
    token: str
    cwd: str | None  # None for its working directory.
    inputs: tuple[str, ...] = ()
    uploads: str | None = None  # The folder of its owner's, which lies beside other owners'.
    creates: tuple[str, ...] = ()
    collect_to: str | None = None
    umask: int = 0o022
    earlier: "Staged | None" = None
    renews: bool = False  # Inputs that have changed since then are to be copied again.
    cursor: Cursor | None = None
    give_up: bool = False  # Only take away what was half copied.
    cancelled: bool = False  # It will not be tried again after a setback.


class Partway(Struct, frozen=True, tag=True):
    cursor: Cursor


class Staged(Struct, frozen=True, tag=True):
    inputs: str | None  # Their fingerprint, if they have been copied just now.
    before: list[str]  # That of each result which is there already.
    copies: list[str] = []  # With `inputs`: each copied file that lies among the results.


class Collected(Struct, frozen=True, tag=True):
    made: list[bytes]  # Where its results now are.


class Missing(Struct, frozen=True, tag=True):
    """A result is not there, or is an old one, as far as this host can see yet."""

    message: str


class Hindered(Struct, frozen=True, tag=True):
    """It may work later, as when a disk is full."""

    message: str
    lacks_room: bool = False  # In `jobs_dir`, whether on its disk or in a quota.


StageAnswer = Partway | Staged | Hindered | Trouble
CollectAnswer = Partway | Collected | Missing | Hindered | Trouble
Transferred = StageAnswer | CollectAnswer
