"""Shell completion. Each shell's script asks `jobd __complete`, so none goes out of date."""

import re
from collections.abc import Iterable

from jobd.cli import main
from jobd.cli.command import Args, Command, Exit, Failure, Option
from jobd.cli.connect import Daemon, connect
from jobd.cli.output import full_name, printable
from jobd.wire.errors import JobdError
from jobd.wire.states import CONFIRMED_GONE, State

Offers = dict[str, str]  # This maps each word to what it means.

_BASH = r"""
_jobd() {
    local words=() word glue='' kind
    # Bash splits words at = and :, and replaces only the last piece, which is $2.
    for word in "${COMP_WORDS[@]:1:COMP_CWORD}"; do
        if [[ ${#words[@]} -gt 0 && ($glue || $word == [=:]) ]]; then
            words[-1]+=$word
        else
            words+=("$word")
        fi
        [[ $word == [=:] ]] && glue=yes || glue=''
    done
    COMPREPLY=()
    {
        read -r kind
        while IFS=$'\t' read -r word _; do
            COMPREPLY+=("${word#"${words[-1]%"$2"}"}")
        done
    } < <(jobd __complete "${words[@]}" 2>/dev/null)
    [[ $kind == programs && $2 != */* ]] && mapfile -t COMPREPLY < <(compgen -c -- "$2")
    [[ $kind == words ]] || compopt -o default
}
complete -F _jobd jobd
"""
_ZSH = r"""
#compdef jobd
_jobd() {
    local -a lines offers
    lines=("${(@f)$(jobd __complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
    case $lines[1] in
        files) compset -P 1 '--*='; _files ;;
        programs) _command_names -e ;;
        words)
            offers=("${(@)lines[2,-1]//:/\\:}")
            offers=("${(@)offers/$'\t'/:}")
            _describe jobd offers ;;
    esac
}
# As a file in $fpath, this is already the call.
if [[ $funcstack[1] == _jobd ]]; then _jobd "$@"; else compdef _jobd jobd; fi
"""
_FISH = r"""
function __jobd_ask
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -g __jobd_lines (jobd __complete $words[2..] "$current" 2>/dev/null)
    test "$__jobd_lines[1]" = $argv[1]
end
complete -c jobd -e
complete -c jobd -f
complete -c jobd -n '__jobd_ask words' -a '$__jobd_lines[2..]'
complete -c jobd -n '__jobd_ask files' -F
complete -c jobd -n '__jobd_ask programs' -a '(__fish_complete_command)'
"""
_SCRIPTS = {"bash": _BASH, "zsh": _ZSH, "fish": _FISH}
_PATHS = ("FILE", "DIR", "PATH", "IMAGE")
_PATIENCE_SECONDS = 1.0  # Someone's finger is on the Tab key.
_MOST_JOBS = 200


@Command(
    usage="SHELL",
    options={"options": (Option("shell", "SHELL", "bash, zsh or fish", offers=_SCRIPTS),)},
    examples=("jobd completion bash", "jobd completion fish | source"),
)
def completion(args: Args) -> int:
    """Print a shell's completion script.

    In ~/.bashrc: eval "$(jobd completion bash)". Likewise in ~/.zshrc, after compinit.
    """
    if args.shell not in _SCRIPTS:
        raise Failure(f"there is no script for {args.shell!r}; choose from {', '.join(_SCRIPTS)}")
    print(_SCRIPTS[args.shell].strip())
    return Exit.DONE


def complete(words: list[str]) -> int:
    """Prints what the last word can be: "files", "programs", or "words" and a line for each."""
    *before, current = words or [""]
    try:
        found = _candidates(before, current)
    except (Failure, JobdError):
        found = {}
    print(found if isinstance(found, str) else "words")
    for word, text in () if isinstance(found, str) else found.items():
        # Whatever is offered gets typed into a shell, unquoted.
        if word.startswith(current) and re.fullmatch(r"[\w.,:=@+-]+", word):
            print(f"{word}\t{printable(text)}" if text else word)
    return Exit.DONE


def _candidates(before: list[str], current: str) -> Offers | str:
    if before[:1] == ["help"]:
        before = before[1:]
    if not before:
        if current.startswith("-"):
            return dict.fromkeys(("--help", "--version"), "")
        first = {name.split()[0] for names in main.COMMANDS.values() for name in names}
        return {word: main.summary_of(word) for word in sorted(first) if word.startswith(current)}
    name, *rest = before
    if verbs := main.verbs_of(name):
        if not rest:
            return {verb: main.load(f"{name} {verb}").summary for verb in verbs}
        name, rest = f"{name} {rest[0]}", rest[1:]
    return _within(name, rest, current)


def _within(name: str, words: list[str], current: str) -> Offers | str:
    command = main.load(name)
    options = [option for group in command.options.values() for option in group]
    flags = {flag: option for option in options if not option.positional for flag in option.flags}
    awaited, positionals, ended = None, 0, False
    for word in words:
        if awaited:
            awaited = None
        elif word.startswith("-") and not (ended or (command.takes_program and positionals)):
            ended = word == "--"
            awaited = flags[word] if word in flags and flags[word].value else None
        else:
            positionals += 1
    if awaited:
        return _values(name, awaited, current, "")
    if command.takes_program and positionals:
        return "files"
    if current.startswith("-") and not ended:
        flag, equals, value = current.partition("=")
        if equals and flag in flags:
            return _values(name, flags[flag], value, f"{flag}=")
        return {flag: option.text for flag, option in flags.items()} | {"--help": "show help"}
    if command.takes_program:
        return "programs"
    places = [option for option in options if option.positional]
    if positionals < len(places):
        return _values(name, places[positionals], current, "")
    return _jobs(name) if places and "--state" in flags else {}


def _values(name: str, option: Option, typed: str, prefix: str) -> Offers | str:
    if option.value in _PATHS:
        return "files"
    prefix += re.sub(r"[^,]*$", "", typed, count=1)  # A list's finished items are kept.
    found = _undescribed(option.offers)
    if option.name == "backend" or option.value == "BACKEND":
        found = _names("/v1/backends")
    elif option.name == "name" and name.startswith("hook "):
        found = _names("/v1/hooks")
    elif option.name in ("id", "ids", "after", "after_any") and option.value == "ID":
        found = _jobs(name)
    return {prefix + word: text for word, text in found.items()}


def _undescribed(words: Iterable[str]) -> Offers:
    return dict.fromkeys(map(str, words), "")


def _daemon() -> Daemon:
    """A press of Tab must neither start a daemon nor ask for a password."""
    return connect(revive=False, logs_in=False)


def _names(route: str) -> Offers:
    answer = _daemon().get_list(route, timeout=_PATIENCE_SECONDS)
    return _undescribed(item["name"] for item in answer)


def _jobs(name: str) -> Offers:
    states = [state for state in State if state not in CONFIRMED_GONE]
    query = {"state": ["failed"] if name in ("retry", "remove") else states, "limit": _MOST_JOBS}
    jobs = _daemon().get("/v1/jobs", query, _PATIENCE_SECONDS)["jobs"]
    return {str(job["id"]): f"{full_name(job)}, {job['state']}" for job in jobs}
