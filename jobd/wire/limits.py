"""The fixed limits on what a client may ask. docs/limits.md states them."""

MAX_HEAD = 1 << 20
MAX_QUERY_FIELDS = 1000
MAX_BODY = 256 << 20
SMALL_BODY = 1 << 20  # Never refused for want of room.
MAX_LARGE_BODIES = 512 << 20  # All the others together.
MAX_VALUES = 5_000_000  # Decoded, a value takes up to 25 times the room of its text.
MAX_DEPTH = 32
PATIENCE = 60.0  # Seconds, for a client that is silent or does not read.
SLOWEST_RATE = 1 << 20  # Bytes a second. A body earns more time at this rate.

MAX_ARRAY_SIZE = 1_000_000
MAX_RANGES = 250_000
MAX_VIEWS = 100_000
MAX_STORED = 512 << 20  # Defaults are laid under every spec, so this can far exceed the body.
SMALL_SUBMISSION = 10_000  # Jobs. Larger submissions take turns.
MAX_LARGE_SUBMISSIONS = 8

MAX_ARGUMENTS = 200_000
MAX_ITEMS = 10_000  # In a spec's other lists and maps.
MAX_DIRECTIVES = 1000
MAX_DIRECTIVE = 8 << 10

LOG_PART = 8 << 10  # Of each job's output, in an answer about many jobs.

MAX_WISHES = 100  # One job's controls that wait for its backend.

# A job's attributes, whether they come from its file or from `modify`.
MAX_ATTRS_SIZE = 64 << 10
MAX_ATTRS = 256
MAX_ATTR_KEY = 128
MAX_ATTR_VALUE = 4 << 10
MAX_ATTRS_HISTORY = 256 << 10  # Of one job's changes in the event log.
