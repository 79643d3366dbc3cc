"""The ways in which commands reach the daemon."""

from jobd.cli.command import Exit, Failure
from jobd.cli.output import say
from jobd.client import discovery
from jobd.client.connection import Connection, Json, Unreachable
from jobd.client.patience import PatientConnection


def connect() -> Connection:
    """For a question that fails at once if there is no daemon."""
    return Connection(discovery.find().socket)


def connect_patiently(timeout: float | None = None) -> PatientConnection:
    """For waiting and following, which go on through restarts."""
    return PatientConnection(
        discovery.find(), lambda error: say(f"{error.message}; still trying"), timeout
    )


def connect_or_start() -> Connection:
    """For submitting, which starts the user's own daemon if there is no other."""
    address = discovery.find()
    connection = Connection(address.socket)
    try:
        connection.open()
    except Unreachable:
        if address.state_dir is None:
            raise
        _start(address, address.state_dir)
    return connection


def get_list(connection: Connection, route: str, query: Json | None = None) -> list[Json]:
    """For the routes that answer with an array."""
    return as_list(connection.get(route, query))


def as_list(answer: object) -> list[Json]:
    if not isinstance(answer, list):
        raise Failure("the daemon's answer is not the list that was expected", Exit.FAILED)
    return answer


def _start(address: discovery.Address, state_dir: str) -> None:
    from jobd.client.launch import LaunchError, launch

    try:
        pid = launch(address, state_dir)
    except LaunchError as error:
        status = Exit.USAGE if error.status == Exit.USAGE else Exit.UNREACHABLE
        raise Failure(str(error), status) from None
    if pid is not None:
        say(f"started a daemon for you (pid {pid}, in {state_dir}); `jobd stop` stops it")
