"""The far end of a tunnel: it joins each connection to the daemon that this user has here."""

import os
import socket
import sys
import threading

from jobd.client import discovery, last_run, tunnel
from jobd.client.connection import Connection, Json, Unreachable
from jobd.client.discovery import Address
from jobd.client.launch import LaunchError, launch
from jobd.client.switchboard import GREETING, Switchboard, in_background
from jobd.wire import places
from jobd.wire.errors import Code, JobdError


def serve() -> int:
    tunnel.is_relay = True
    sys.stdout.buffer.write(GREETING)
    sys.stdout.buffer.flush()
    relay = _Relay(board := Switchboard(sys.stdin.buffer, sys.stdout.buffer))
    board.run(lambda number, question: in_background(relay.answer, number, question))
    os._exit(0)  # A thread may be stuck in writing, and an ordinary exit would wait to flush.


class _Relay:
    def __init__(self, board: Switchboard) -> None:
        self._board = board
        self._address: Address | None = None  # It stays with one daemon, as every client does.
        self._finding = threading.Lock()

    def answer(self, number: int, question: Json) -> None:
        try:
            with self._finding:
                address = self._address = self._address or _find(question)
            if question["what"] == "open":
                self._join(number, address)
            else:
                self._board.tell(number, _carry_out(question, address))
        except JobdError as error:
            self._board.tell(number, {"code": error.code, "error": error.message})

    def _join(self, number: int, address: Address) -> None:
        try:
            connected = socket.socket(fileno=Connection(address.socket).open().detach())
        except Unreachable as error:
            refusal = {"code": error.code, "error": error.message, "absence": _absence(address)}
            self._board.tell(number, refusal)
            return
        connected.setblocking(True)
        self._board.plug_in(number, connected)
        self._board.tell(number, {})
        self._board.carry(number)


def _find(question: Json) -> Address:
    if path := question["socket"]:
        if (own := discovery.configured_in(places.user_config())).socket == path:
            return own
        folder = os.path.dirname(path)
        return Address(path, folder if last_run.read(folder, path) else None)
    # A start-up file that all hosts share may name one of them.
    if question["is_relayed"] and os.environ.get("JOBD_SOCKET", "").startswith(places.SSH):
        del os.environ["JOBD_SOCKET"]
    return discovery.find()


def _absence(address: Address) -> Json:
    return {
        "state_dir": address.state_dir,
        "advice": address.advice(),
        "has_died": address.meant_to_run_here(),
        "may_start": address.may_start(unasked=False),
        "may_revive": address.may_start(unasked=True),
        "may_return": address.may_return(),
    }


def _carry_out(question: Json, address: Address) -> Json:
    match question["what"]:
        case "launch" if address.state_dir:
            try:
                return {"pid": launch(address, address.state_dir)}
            except LaunchError as error:
                raise Unreachable(str(error)) from None
        case "look":
            return {"is_running": address.has_process(question["pid"])}
        case "forget":
            address.forget_run()
            return {}
        case "greet":
            return {}
    raise JobdError(Code.UNSUPPORTED, f"jobd cannot do {question['what']!r}")
