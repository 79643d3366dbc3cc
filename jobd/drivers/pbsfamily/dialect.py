"""The differences between PBS and Torque that need no command to be run."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from jobd.drivers.contract import Outcome
from jobd.host.commands import Completed
from jobd.wire.terms import Resources
from jobd.wire.views import Node

# qsub's options by key, such as `-q`. Each resource and attribute is one: `-l mem`, `-W depend`.
Options = dict[str, str]
# One job, node or queue, as PBS names its fields: `resources_used.mem`, and so on.
Fields = Mapping[str, str]
# Asked one by one, each id uses up one of the host's 512 privileged ports for a minute.
ONE_BY_ONE = 100


class Inquiry(NamedTuple):
    arguments: Sequence[str]  # For qstat, before the ids.
    most_ids: int | None = None


class Dialect(Struct, frozen=True, kw_only=True):
    name: str
    driver: str

    letters: str  # qsub's options, as getopt takes them.
    reserved: Mapping[str, str]  # Options that would break supervision, and why.
    # Lays a spec's CPUs, memory, GPUs and nodes over the options. Raises ValueError.
    shape: Callable[[Options, Resources], Options]

    submit_options: Callable[[int], list[str]]  # For that many launches, beyond what both take.
    # Whether qsub's failure is the refusal of a site's hook or filter, whose words are its own.
    site_refused: Callable[[Completed], bool]

    array_option: str
    index_variable: str
    # The file that a script's output goes to, from its -o or -e and whether it is an array.
    output_path: Callable[[str, bool], str]

    listing: Callable[[Sequence[str]], list[str]]  # qstat's arguments for these users' live jobs.
    # The ways to ask about jobs by id, to be tried in turn, given whether there is a history.
    inquiries: Callable[[bool], list[Inquiry]]
    jobs: Callable[[str], list[tuple[str, Fields]]]  # Raises DriverError unless the text is whole.
    denial: str  # Matches a line in which qstat says that a job has left. Its group is the id.
    fixed_mark: str | None  # The field with qsub's command line, if nobody can change it.
    final_states: frozenset[str]
    # For a job in one of those, given whether the frame is known to have run.
    outcome: Callable[[Fields, bool], Outcome | None]
    kill_delay: int  # From TERM to KILL, where no queue sets it.
    watches_root: bool  # Whether the node sees root's processes.

    list_nodes: str  # These three are options of pbsnodes.
    resume_node: str
    note_on_node: str
    node: Callable[[str, Fields], Node]
    node_form: str  # How `qrun -H` takes a node, which stands for `%s`.
