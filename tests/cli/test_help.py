"""Completion in the real shells, and the manual page in its real readers."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from jobd.cli import main
from tests.cli.support import Terminal

# Completion soon gives up on a daemon, which a busy machine must not make it do here.
_PATIENT = "import jobd.cli.completion as c; c._PATIENCE_SECONDS = 60; import jobd.__main__"
JOBD = [sys.executable, "-c", _PATIENT]

# How to start each with no files of the user's, and how to load the script.
SHELLS = {
    "bash": ("bash --norc", 'eval "$(jobd completion bash)"'),
    "zsh": ("zsh -f", 'autoload compinit; compinit -u -D; eval "$(jobd completion zsh)"'),
    "fish": (
        "fish --no-config",
        "set fish_autosuggestion_enabled 0; jobd completion fish | source",
    ),
}
TYPED = {
    "vac": "vacate",
    "backend fl": "backend flush",
    "backend drain h": "backend drain here",
    "list --state=held,runn": "list --state=held,running",
    "list --state susp": "list --state suspended",
    "submit --stall": "submit --stall-limit",
    "submit --script rend": "submit --script render.sh",
    "run --cpus 2 cat rend": "run --cpus 2 cat render.sh",
    "signal USR1 ": "signal USR1 1",
}


def need(program):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this needs {program}")


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(daemon, tmp_path, shell):
    need(shell)
    daemon.submit("true", hold=True, name="$(touch oops) `touch oops`")
    (tmp_path / "render.sh").touch()
    (tmp_path / "bin").mkdir()
    # Any other use only reports its arguments, which are what the shell had completed.
    (tmp_path / "bin" / "jobd").write_text(
        f'#!/bin/sh\ncase $1 in completion|__complete) exec {shlex.join(JOBD)} "$@";; esac\n'
        'echo "ran <$*>"\n'
    )
    (tmp_path / "bin" / "jobd").chmod(0o755)
    daemon.env["PATH"] = f"{tmp_path}/bin:{daemon.env['PATH']}"
    start, load = SHELLS[shell]
    terminal = Terminal(daemon, program=start.split())
    try:
        terminal.type(f"{load}; jobd loaded\n")
        terminal.expect("ran <loaded>")
        for typed, completed in TYPED.items():
            terminal.type(f"jobd {typed}\t\n")
            terminal.expect(f"ran <{completed}>")
    finally:
        terminal.process.kill()
        terminal.finish()
    assert not (tmp_path / "oops").exists()


def test_completion_is_quiet_with_no_daemon(unstarted):
    done = unstarted.jobd("__complete", "cancel", "")
    assert (done.stdout, done.stderr) == ("words\n", "")


def test_the_manual_page_has_everything_as_it_is_typed(unstarted):
    need("groff")
    need("man")
    page = unstarted.jobd("manual").stdout

    def read(*command):
        env = unstarted.env | {"MANWIDTH": "200"}
        return subprocess.run(
            command, input=page, env=env, text=True, capture_output=True, check=True
        )

    assert read("groff", "-man", "-ww", "-z", "-Tutf8").stderr == ""
    shown = read("man", "-l", "-").stdout
    for name in (name for group in main.COMMANDS.values() for name in group):
        command = main.load(name)
        flags = [
            flag
            for group in command.options.values()
            for o in group
            if not o.positional
            for flag in o.flags
        ]
        assert [
            text for text in (command.summary, *command.examples, *flags) if text not in shown
        ] == []
