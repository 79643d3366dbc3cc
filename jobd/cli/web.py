"""`jobd web`."""

from contextlib import closing

from jobd.cli.command import Args, Command, Exit, Failure, Option, integer
from jobd.cli.connect import connect
from jobd.cli.output import print_line, say


def _port(text: str) -> int:
    if not 0 <= (port := integer(text)) <= 65535:
        raise ValueError(f"{port} is not a port, which is from 0 to 65535")
    return port


@Command(
    usage="[--port N] [--logs]",
    options={
        "options": (
            Option("--port", "N", "listen on this port, not any free one", _port),
            Option("--logs", None, "also show the end of each job's output"),
        )
    },
    examples=("jobd web", "jobd web --port 8750 --logs"),
)
def web(args: Args) -> int:
    """Serve a read-only status page, for a browser or a wall screen.

    Prints its address, on 127.0.0.1, and runs until interrupted. The address holds a
    random token: whoever has it can see the jobs that you can, and with --logs,
    the end of their output.
    """
    from jobd.web.server import PageServer

    daemon = connect()
    with closing(daemon.connection):
        daemon.get("/v1/status")
    try:
        server = PageServer(daemon.connection.path, args.port or 0, args.logs)
    except OSError as error:
        cause = f"cannot listen on 127.0.0.1:{args.port or 0}: {error.strerror}"
        raise Failure(cause, Exit.FAILED) from None
    with server:
        print_line(server.url)
        say("open that address in a browser, and keep it to yourself; Ctrl-C stops serving it")
        server.serve_forever()
    return Exit.DONE
