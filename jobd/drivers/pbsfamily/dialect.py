"""The differences between PBS and Torque that need no command to be run."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from jobd.drivers.contract import Origin, Outcome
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


class Submitter(NamedTuple):
    """All that qsub would have known, besides the script."""

    origin: Origin
    login: Mapping[str, str] = {}  # HOME, SHELL and the like, from the owner's account.
    servers: Sequence[str] = ()  # The names of the backend's.
    defaults: str | None = ""  # The server's `default_qsub_arguments`, or None if it has not said.

    @property
    def name(self) -> str | None:
        return self.login.get("USER")

    @property
    def home(self) -> str | None:
        return self.login.get("HOME")

    @property
    def shell(self) -> str:
        shell = self.login.get("SHELL", "")
        # A daemon's own account often has none that works.
        return "/bin/sh" if not shell or shell.endswith(("/nologin", "/false")) else shell


class Dialect(Struct, frozen=True, kw_only=True):
    name: str
    driver: str

    letters: str  # qsub's options, as getopt takes them.
    reserved: Mapping[str, str]  # Options that would break supervision, and why.
    # Lays a spec's tasks, CPUs, memory, GPUs and nodes over the options. Raises ValueError.
    shape: Callable[[Options, Resources], Options]

    # Whether qsub's failure is the refusal of a site's hook or filter, whose words are its own.
    site_refused: Callable[[Completed], bool]

    has_defaults: bool  # Whether the server can have arguments for every qsub.
    reads_variables: bool  # Whether qsub heeds PBS_DPREFIX and PBS_SHELL.
    first_resource_stands: bool  # Where a script asks twice for one.
    needs_listed_variables: bool  # Whether qsub refuses `-v NAME` if that is not set.
    node_variables: frozenset[str]  # The node sets these over whatever qsub has sent.
    umask_base: int  # For a `-W umask` with no 0 in front.

    array_option: str
    array_notice: str | None  # How a script's array falls short of the system's own.
    index_separator: str  # It comes before the index in the name of an output file.
    indexed_names: bool  # Whether the PBS_JOBNAME of an array's job ends in the same way.
    index_variable: str
    # The file that a script's output goes to, from its -o or -e and whether it is an array.
    output_path: Callable[[str, bool], str]
    keeps_spool_names: bool  # Whether output that is sent to a directory is named `ID.OU` there.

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
