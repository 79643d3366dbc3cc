import os

import anyio
import pytest

from jobd.host.agents import Agents
from jobd.host.commands import Completed, Failure, run
from tests.harness import alive, until

ENV = {"PATH": "/usr/bin:/bin"}


def shell(text, timeout=60, **options):
    return run(["sh", "-c", text], ENV, timeout, **options)


def test_all_of_a_large_exchange_arrives():
    text = "é" * 300_000
    assert shell("cat; echo no >&2; exit 3", stdin=text) == Completed("sh", 3, text, "no\n")


def test_input_that_is_never_read_is_no_error():
    assert shell("exit 0", stdin="x" * 1_000_000).status == 0


def test_only_the_given_variables_are_passed():
    assert run(["env"], ENV, 60).stdout == "PATH=/usr/bin:/bin\n"


def test_bytes_that_are_not_text_are_replaced():
    assert shell(r"printf 'a\377b'").stdout == "a\ufffdb"


@pytest.mark.parametrize("then", ["wait", "exit", "exec >&- 2>&-; wait"])
def test_the_deadline_kills_the_whole_group(tmp_path, then):
    quiet = ">&- 2>&-" if "exec" in then else ""
    result = shell(f"sleep 1000 {quiet} & echo $! >{tmp_path}/pid; echo busy >&2; {then}", 4)
    assert result == Failure("sh gave no answer within 4s: busy", started=True)
    until(lambda: not alive(int((tmp_path / "pid").read_text())))


def test_endless_output_is_a_failure_and_not_a_short_answer():
    assert shell("yes", max_output=1024) == Failure("sh printed more than 1K", started=True)


def test_a_program_that_cannot_start_is_named(tmp_path):
    assert run(["nosuch"], ENV, 60) == Failure("nosuch was not found in /usr/bin:/bin", False)
    (tmp_path / "plain").touch()
    assert run([f"{tmp_path}/plain"], ENV, 60) == Failure(
        f"cannot run {tmp_path}/plain: Permission denied", False
    )


def test_a_complaint_is_one_short_line_that_names_the_program():
    assert shell("printf 'sh: a\nsh: a\n\nb\n' >&2; exit 1").complaint == "sh: a; b"
    assert shell("echo denied; exit 2").complaint == "sh exited 2: denied"
    assert shell("kill -9 $$").complaint == "sh died of signal 9"
    assert len(shell("seq 100000 >&2").complaint) < 700


@pytest.mark.anyio
async def test_a_command_dies_with_its_agent(tmp_path):
    pid = tmp_path / "pid"
    argv = ["sh", "-c", f"echo $$ >{pid}.new; mv {pid}.new {pid}; exec sleep 1000"]
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(Agents().call, os.geteuid(), 60, run, argv, ENV, 60.0)
        await anyio.to_thread.run_sync(until, pid.exists)
        tasks.cancel_scope.cancel()
    until(lambda: not alive(int(pid.read_text())))
