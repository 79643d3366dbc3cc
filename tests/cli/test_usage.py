"""Help, mistakes on the command line, and what the scripted commands import."""

import re
import shlex
import sys
from pathlib import Path

import pytest

import jobd
from jobd.cli import main

NAMES = [name for group in main.COMMANDS.values() for name in group]
MANUAL = Path(__file__).parents[2] / "docs" / "commands.md"


def test_the_overview_and_version_need_no_daemon(unstarted):
    overview = unstarted.jobd("--help").stdout
    assert re.findall(r"^  ([\w-]+)  ", overview, re.MULTILINE) == list(
        dict.fromkeys(name.split()[0] for name in NAMES)
    )
    assert "dead" in unstarted.jobd("node", "--help").stdout
    assert "dead" in unstarted.jobd("node", status=2).stderr
    assert "--intake" in unstarted.jobd("help", "backend", "drain").stdout
    assert unstarted.jobd("--version").stdout == f"jobd {jobd.__version__}\n"
    assert "--time-limit T" in unstarted.jobd("submit", "--help").stdout


@pytest.mark.parametrize("name", NAMES)
def test_a_command_has_examples_that_parse_and_is_in_the_manual(name):
    command, manual = main.load(name), MANUAL.read_text()
    assert command.examples[0] in command.parser(name).format_help()
    for example in command.examples:
        assert f"{example} ".startswith(f"jobd {name} ")
        command.parse(name, shlex.split(example.partition(" | ")[0].removeprefix(f"jobd {name}")))
    assert f"`jobd {name}" in manual
    flags = [option.flags[-1] for options in command.options.values() for option in options]
    assert [flag for flag in flags if flag.startswith("-") and flag not in manual] == []


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("sumbit", 2, "did you mean 'submit'?"),
        ("submit --memroy 4G true", 2, "did you mean '--memory'?"),
        ("submit --cpus two true", 2, "'two' is not a whole number"),
        ("submit --env FOO true", 2, "KEY=VALUE"),
        ("submit --name -- true", 2, "--name: expected one argument"),
        ("submit --scratch --cwd . true", 2, "give one of them"),
        ("submit", 2, "say what to run"),
        ("run --cpus two true", 125, "'two' is not a whole number"),
        ("cancel", 2, "say which jobs"),
        ("cancel --yes --name ''", 2, "--name is empty"),
        ("show 1-3", 2, "more than one job"),
        ("submit --time=1h true", 2, "did you mean '--time-limit'?"),
        ("submit -p long true", 2, "did you mean '--queue'?"),
        ("submit --mail-user=ada true", 2, "did you mean '--notify'?"),
        ("submit --mail ada true", 2, "did you mean '--notify'?"),
        ("submit --mem 4G true", 2, "did you mean '--memory'?"),
        ("cancel --env A=1", 2, "there is no option --env; --help lists them"),
        ("backend foo", 2, "`jobd --help` lists them"),
        ("kill 7", 2, "did you mean 'cancel'?"),
        ("cancel --all", 2, "did you mean '--user'?"),
        ("list --state runing", 2, "did you mean 'running'?"),
        ("wait 1 --timeout 5", 2, "needs a unit"),
        ("backend dran", 2, "did you mean 'backend drain'?"),
        ("signal 7 8", 2, "a number needs --signal"),
        ("signal USR9 7", 2, "is not a signal"),
        ("signal USR1", 2, "say which jobs"),
        ("modify 7 --preemptible --no-preemptible", 2, "not both"),
        ("modify --queue long", 2, "say which jobs"),
        ("submit --retry-memory nan true", 2, "is not a number"),
        ("submit --after '' true", 2, "is not a job id"),
        ("node drain", 2, "never means all"),
        ("node dead ''", 2, "never means all"),
        ("backend flush ''", 2, "name is empty"),
        ("backend native here stop", 2, "--all-hosts"),
        ("hook import a a.py", 2, "--event must be"),
        ("list --columns id,nmae", 2, "did you mean 'name'?"),
        ("list --watch", 2, "needs a terminal"),
        ("events --management 7", 2, "no ids or filters"),
        ("usage --by label:", 2, "label:KEY"),
        ("backup /dev/null --force", 2, "regular file"),
        ("completion csh", 2, "bash, zsh, fish"),
        ("list", 3, "check JOBD_SOCKET"),
        ("submit true", 3, "check JOBD_SOCKET"),
        ("run true", 125, "check JOBD_SOCKET"),
    ],
)
def test_a_mistake_gets_one_sentence(unstarted, line, status, cause):
    done = unstarted.jobd(*shlex.split(line), status=status)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert cause in done.stderr


def test_the_scripted_commands_import_nothing_slow(shared):
    env = shared.env | {"PYTHONPROFILEIMPORTTIME": "1"}
    job = shared.submit("true")
    for words in (["submit", "true"], ["show", "--json", job], ["cancel", "--no-wait", job]):
        # What comes before `runpy` is the interpreter's own start-up.
        report = shared.jobd(*words, env=env).stderr.partition(" runpy\n")[2]
        loaded = set(re.findall(r"\| +([A-Za-z_]\w*)", report))
        assert {"jobd", "json"} <= loaded
        assert loaded - sys.stdlib_module_names == {"jobd"}
        slow = {"dataclasses", "http", "pathlib", "shutil", "socket", "subprocess", "typing"}
        assert not loaded & slow
