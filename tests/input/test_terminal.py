"""Users' text acts on no terminal, and forges no line of the log."""

import re
import shlex

import pytest

from jobd.cli.main import COMMANDS
from tests.cli.support import Terminal, gated, ready
from tests.harness import until

# A title, a bell, an 8-bit CSI, a backspace, DEL, a change of direction and a line separator.
ONE_LINE = "EVIL\x1b]0;x\x07\x9b2J\x08\x7f\u202e\u2028x"
HOSTILE = f"{ONE_LINE}\r\ntime=0 level=error message=forged"
ACTS = re.compile("\x1b]|[\x07\x9b\x08\x7f\u202e\u2028]|^time=0", re.MULTILINE)

# These print it, in a job's fields or in a refusal.
SHOWN = [
    "list --all", "list --all --json", "show ENDED", "show LIVE --native", "show ENDED --json",
    "history ENDED", "history LIVE", "events", "events --json", "wait ENDED",
    "wait LIVE --timeout 2s", "usage", "usage --by label:kind", "usage --by user --json",
    "submit --dry-run --name TEXT -- LINE", "run --name TEXT -- TEXT", "backend drain TEXT",
    "node list --backend TEXT", "hook enable TEXT", "modify LIVE --memory TEXT", "signal TEXT LIVE",
]  # fmt: skip
ON_JOBS = ["cancel", *COMMANDS["Control jobs"], *COMMANDS["Clean up"]]


@pytest.fixture(scope="module")
def words(shared):
    spec = {"name": HOSTILE, "for_user": HOSTILE, "labels": {HOSTILE: HOSTILE, "kind": HOSTILE}}
    report = f'printf "note=%s\\n" {shlex.quote(ONE_LINE)} >"$JOBD_ATTRS"'
    ended, live = (ready(shared, gated(shared.root / "never", report), **spec) for _ in range(2))
    until(lambda: shared.show(live)["attrs"])
    shared.act(ended, "cancel", message=HOSTILE, keep=True)
    shared.ended(ended)
    return {"ENDED": ended, "LIVE": live, "TEXT": HOSTILE, "LINE": ONE_LINE}


def on_a_terminal(daemon, words, line):
    terminal = Terminal(daemon, *(words.get(word, word) for word in line.split()), columns=400)
    terminal.finish()
    assert not ACTS.search(terminal.raw.decode()), terminal.raw
    return terminal.text


@pytest.mark.parametrize("line", SHOWN)
def test_it_is_spelled_out(shared, words, line):
    assert "EVIL" in on_a_terminal(shared, words, line).upper()


@pytest.mark.parametrize("command", ON_JOBS)
def test_a_command_on_such_jobs_passes_none_of_it_on(shared, words, command):
    extra = {"signal": "USR1", "modify": "--priority 1"}.get(command, "")
    assert "job" in on_a_terminal(shared, words, f"{command} --dry-run {extra} ENDED LIVE")


def test_the_log_keeps_it_inside_one_line(shared, words):
    shared.act(words["LIVE"], "favor")
    shared.request("POST", "/v1/backends/here/nodes/dead", {"names": [HOSTILE], HOSTILE: HOSTILE})
    log = until(lambda: "EVIL" in (text := shared.log.read_bytes().decode()) and text)
    assert not ACTS.search(log)
    assert all(line.startswith("time=2") for line in log.splitlines())
