import re
import socket
import socketserver
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from jobd import Spec
from jobd.wire.places import socket_address

ROOT = Path(__file__).parents[2]


def sh(line, **fields):
    return Spec(command=("sh", "-c", line), **fields)


def gated(gate):
    """A line of shell that runs until the file exists."""
    return f"until [ -e {gate} ]; do sleep 0.05; done"


def examples(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def user_env(daemon):
    """The daemon's environment, with this interpreter's commands first on the PATH."""
    return daemon.env | {"PATH": f"{Path(sys.executable).parent}:{daemon.env['PATH']}"}


@contextmanager
def reply_dropper(daemon, drops, only=""):
    """A proxy that hangs up where it should pass on its first `drops` replies.

    With `only`, it drops and counts replies to requests that begin that way.
    Gives its socket, and the first line of each request that the daemon answered.
    """
    path, answered = str(daemon.root / "proxy.sock"), []

    def read_message(file):
        head = b""
        while (line := file.readline()) != b"\r\n":
            if not line:
                raise ConnectionError("the other end hung up")
            head += line
        length = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
        return head + b"\r\n" + file.read(length)

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.peek(1) and self.pass_on():  # The command line keeps its connection.
                pass

        def pass_on(self):
            request = read_message(self.rfile)
            with socket.socket(socket.AF_UNIX) as onward, socket_address(str(daemon.socket)) as to:
                onward.connect(to)
                onward.sendall(request)
                with onward.makefile("rb") as file:
                    reply = read_message(file)
            answered.append(request.partition(b" HTTP")[0].decode())
            counted = [line for line in answered if line.startswith(only)]
            if len(counted) > drops or not answered[-1].startswith(only):
                return self.wfile.write(reply)
            return False

    with socket_address(path) as address:
        server = socketserver.ThreadingUnixStreamServer(address, Handler)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.02,)).start()
    try:
        yield path, answered
    finally:
        server.shutdown()
        server.server_close()
        Path(path).unlink()
