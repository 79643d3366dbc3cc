"""What a script's `#$` lines ask for, with the defaults that qsub would add to them."""

import os
import re
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import asdict

from jobd.drivers.contract import Origin, ScriptWishes
from jobd.drivers.gridengine import options, variables
from jobd.drivers.gridengine.options import CLEAR, UNFIT_IN_NAMES, Option
from jobd.drivers.gridengine.shells import Start
from jobd.drivers.gridengine.site import Site
from jobd.drivers.gridengine.syntax import Files
from jobd.places.accounts import OWN_ACCOUNTS, Accounts
from jobd.wire.directives import find_directives
from jobd.wire.placeholders import ALL, INDEX, escape, pieces, variable
from jobd.wire.units import parse_array

DIRECTIVE = r"#\$\s*-[A-Za-z@]"

_CARRIED_OUT = ("N", "t", "tc", "wd", "cwd", "o", "e", "i", "S", "v", "V")
_WITHOUT_EFFECT = ("b", "shell", "C", "terse")  # In a script, also under qsub.
_IGNORED = {
    "ckpt": "jobd starts no attempt twice; to run again, exit with 99 or use --retries",
    "c": "jobd makes no checkpoints; to run again, exit with 99 or use --retries",
    "sync": "to wait for the job, use `jobd run` or `jobd wait`",
    "now": "the job waits its turn; to go ahead of others, use --priority",
    "pty": "the job has no terminal; run its command under script(1)",
}
_AT_RUN_TIME = {
    "HOSTNAME": variable("HOSTNAME"),
    "JOB_ID": variable("JOB_ID"),
    "JOB_NAME": variable("JOB_NAME"),
    "TASK_ID": INDEX,
}


class Setting(Struct, frozen=True, kw_only=True):
    """What qsub would know besides the script."""

    origin: Origin
    accounts: Accounts = OWN_ACCOUNTS
    site: Site | None = None
    request_files: Sequence[str] = ()
    texts: Mapping[str, str] = {}  # Of those and other files, as `defaults.read` gave them.
    site_directives: Sequence[str] = ()  # The backend's, which override those files.
    queue: str | None = None  # The one that the spec names.
    contained: bool = False  # An image need not have the queue's shell.


def has_directives(script: str) -> bool:
    return re.search(f"(?m)^{DIRECTIVE}", script) is not None


def read_script(script: str, setting: Setting | None = None) -> ScriptWishes | None:
    if not has_directives(script):
        return None
    return _Reading(script, setting or Setting(origin=Origin(uid=os.geteuid()))).wishes()


class _Reading:
    def __init__(self, script: str, setting: Setting) -> None:
        self._script, self._setting, self._origin = script, setting, setting.origin
        self._home = self._setting.accounts.login_environment(self._origin.uid).get("HOME", "/")
        self._notices: list[str] = []
        self._options = self._all_options()
        self._values = {option.name: option.value for option in self._options}

    def _all_options(self) -> list[Option]:
        setting = self._setting
        files = Files(setting.texts, self._origin.cwd or self._home)
        present = (path for path in setting.request_files if path in setting.texts)
        defaults = [option for path in present for option in files.options_in(path)]
        defaults = options.unbeaten(
            options.cleared(defaults), options.parse(setting.site_directives)
        )
        # Unlike its relatives, qsub goes on reading after the first command.
        own = files.options_of([each.text for each in find_directives(self._script, r"#\$")])
        return options.cleared(options.overridden(defaults, own))

    def wishes(self) -> ScriptWishes:
        kept = self._for_qsub()
        lines = tuple(map(str, kept))
        awaited = ",".join(each.value for each in kept if each.name == "hold_jid").split(",")
        booking = options.booking(lines)
        queue = self._setting.queue or booking.queue
        site = None if self._setting.contained else self._setting.site
        start = Start(self._script, self._path("S"), queue, site)
        self._notices += [start.notice] if start.notice else []
        array, notes = self._array()
        joined = Option("j", self._values.get("j", "n")).yes
        stdout = self._output("o", array)
        self._note_differences()
        return ScriptWishes(
            **asdict(booking),
            directives=lines,
            name=self._name(),
            array=array,
            cwd=self._directory(),
            stdout=stdout,
            stderr=stdout if joined else self._output("e", array),
            joined=joined,
            stdin=self._path("i"),
            append=True,
            interpreter=start.interpreter,
            inherits="V" in self._values,
            env=self._environment() | ({"SHELL": start.shell} if start.shell else {}),
            notes=notes,
            after_names=tuple(name for name in awaited if name and not name[0].isdigit()),
            notices=tuple(dict.fromkeys(self._notices)),
        )

    def _for_qsub(self) -> list[Option]:
        # The files count as they are now, and must not count again when the job is sent.
        kept = [CLEAR] if self._setting.texts.keys() & self._setting.request_files else []
        for option in self._options:
            if option.name in _IGNORED:
                if option.value.lower() not in ("n", "no"):
                    self._notices.append(f"#$ {option} is ignored: {_IGNORED[option.name]}")
            elif option.name == "hold_jid_ad":
                self._notices.append(f"#$ {option}: each task waits for the whole of that array")
                kept.append(option._replace(name="hold_jid"))
            elif option.name not in (*_CARRIED_OUT, *_WITHOUT_EFFECT):
                kept.append(option)
        return options.permitted(kept, in_script=True)

    def _note_differences(self) -> None:
        if Option("r", self._values.get("r", "n")).yes:
            self._notices.append(
                "#$ -r y: a job whose node fails runs again only with --retries, or `jobd retry`"
            )
        if re.search(r"(?m)^[^#\n]*?\bexit[ \t]+100\b", self._script):
            self._notices.append(
                "exit 100 fails the job and does not park it; to run it again use `jobd retry`, and"
                " to keep other jobs from starting use --after"
            )
        if self._setting.site and self._setting.site.has_prolog:
            self._notices.append(
                "what Grid Engine's prolog and epilog print is not kept; for the job's usage, see"
                " `jobd show`"
            )

    def _name(self) -> str | None:
        name = self._values.get("N")
        if name is not None and (not name or re.search(UNFIT_IN_NAMES, name)):
            raise ValueError(
                f"#$ -N {name}: in Grid Engine a name cannot start with a digit, be NONE, ALL or"
                " TEMPLATE, or hold a space, any of /:@\\*? or what is not ASCII"
            )
        return name

    def _array(self) -> tuple[str | None, dict[str, str]]:
        """With notes of the range as it was written, whose end need not be one of its tasks."""
        tasks, at_once = self._values.get("t"), self._values.get("tc", "0")
        if tasks is None:
            if at_once != "0":
                raise ValueError("#$ -tc needs -t; with --array, add the limit as in 1-100%10")
            return None, {}
        notes = {}
        if found := re.fullmatch("([0-9]{1,15})[-:]([0-9]{1,15})(?::([0-9]{1,15}))?", tasks):
            (first, last), step = sorted(map(int, found.group(1, 2))), int(found[3] or 1)
            tasks = f"{first}-{last}:{step}".removesuffix(":1")
            notes = {} if self._origin.is_array else {variables.RANGE: f"{first} {last} {step}"}
        array = tasks if at_once == "0" else f"{tasks}%{at_once}"
        if 0 in parse_array(array)[0]:
            raise ValueError(f"#$ -t {self._values['t']}: a task's number cannot be 0")
        return array, notes

    def _directory(self) -> str | None:
        chosen = [each for each in self._options if each.name in ("wd", "cwd")]
        if not chosen:
            if self._origin.cwd in (None, self._home) or self._origin.cwd_is_chosen:
                return None
            self._notices.append(
                f"the script has no #$ -cwd, so it starts in {self._home}, as under qsub;"
                " to start it here, add that line"
            )
            return self._home
        if chosen[-1].name == "cwd":
            return None
        known: dict[str | None, str] = {None: ""}
        if name := self._values.get("N"):
            known["env:JOB_NAME"] = name
        parts = list(pieces(self._expanded(chosen[-1].value), ALL))
        if any(word not in known for _, word in parts):
            raise ValueError(f"#$ {chosen[-1]}: jobd cannot expand that; use cd in the script")
        return "".join(text + known[word] for text, word in parts)

    def _output(self, stream: str, array: str | None) -> str | None:
        """A job in a directory of jobd's keeps jobd's logs, which outlast that directory."""
        if (path := self._path(stream)) or self._origin.cwd is None:
            return path
        return variables.output_name(stream, array is not None or self._origin.is_array)

    def _path(self, name: str) -> str | None:
        """From `[[HOST]:]PATH,...`, where each replaces the one before it for the same host."""
        lists = (option.value for option in self._options if option.name == name)
        path = None
        for each in filter(None, ",".join(lists).split(",")):
            if re.match("[^:]+:", each):
                self._notices.append(
                    f"#$ -{name} {each} is ignored: jobd takes one path for every host, which may"
                    " have $HOSTNAME in it"
                )
            else:
                path = each.removeprefix(":")
        return self._expanded(path) if path else None

    def _expanded(self, pattern: str) -> str:
        """Grid Engine's pattern for a path, in jobd's placeholders."""
        if re.match("~[^/]", pattern) and self._setting.accounts.is_remote:
            raise ValueError(f"{pattern}: on a remote backend, write that home's path in full")
        if pattern.startswith("~"):
            pattern = os.path.expanduser(re.sub("^~(?=/|$)", "$HOME", pattern))
        values = _AT_RUN_TIME | {
            "HOME": escape(self._home),
            "USER": self._setting.accounts.user_name(self._origin.uid),
            "$": "$",
        }
        names = "|".join(map(re.escape, values))
        return re.sub(rf"\$({names})", lambda found: values[found[1]], escape(pattern))

    def _environment(self) -> dict[str, str]:
        theirs, env = self._origin.env, dict[str, str]()
        for option in self._options:
            if option.name == "V":
                env = {name: value for name, value in env.items() if name not in theirs}
            elif option.name == "v":
                for each in filter(None, option.value.split(",")):
                    name, equals, value = each.partition("=")
                    env[name] = value if equals else theirs.get(name, "")
        return variables.exported(env) | variables.of_submitter(self._origin)
