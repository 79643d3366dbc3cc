"""What the remote benchmark runs on the site's desk: `relay`, or `dpdispatcher COUNT SECONDS`."""

import os
import select
import socket
import sys
import threading
import time
from contextlib import suppress

PORT = 2200


def relay() -> None:
    """Carries connections to the login host's sshd, and prints a dot for each round trip.

    A round trip is an answer that follows a question, so every tool is counted alike.
    """

    def carry(near: socket.socket) -> None:
        with near, socket.create_connection(("login", 22)) as far, suppress(OSError):
            for each in (near, far):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            last = far
            while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 18):
                (far if source is near else near).sendall(data)
                if source is far and last is near:
                    os.write(1, b".")
                last = source

    with socket.create_server(("127.0.0.1", PORT)) as server:
        os.write(1, b".")
        while True:
            threading.Thread(target=carry, args=server.accept()[:1], daemon=True).start()


def dpdispatcher(count: int, check_interval: int) -> None:
    """Prints the seconds from its login until the last result is here."""
    from dpdispatcher import Machine, Resources, Submission, Task

    began = time.perf_counter()
    key = os.path.expanduser("~/.ssh/id_ed25519")
    machine = Machine(
        batch_type="Slurm",
        context_type="SSHContext",
        local_root=".",
        remote_root="/home/bob/dpdispatcher",
        remote_profile={
            "hostname": "127.0.0.1", "port": PORT, "username": "bob", "key_filename": key,
        },
    )  # fmt: skip
    tasks = [
        Task(f"cp {n}.in {n}.out", ".", [f"{n}.in"], [f"{n}.out"]) for n in range(1, count + 1)
    ]
    resources = Resources(1, 1, 0, "batch", group_size=1)
    submission = Submission(".", machine, resources, task_list=tasks)
    submission.run_submission(check_interval=check_interval)
    print(time.perf_counter() - began)


if __name__ == "__main__":
    relay() if sys.argv[1] == "relay" else dpdispatcher(*map(int, sys.argv[2:]))
