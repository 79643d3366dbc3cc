"""Which shell runs a script. Each queue has its own rule, and the first line may not count."""

import os
import re

from jobd.drivers.gridengine.site import Site

# A C shell takes -l only as its sole argument, so it needs a dash before its name.
_AS_LOGIN_SHELL = ("/usr/bin/env", "bash", "-c", 'exec -l "$@"', "jobd")


class Start:
    """`interpreter` is empty where the first line decides, and `shell` is the job's SHELL."""

    def __init__(
        self, script: str, asked: str | None, queue: str | None, site: Site | None
    ) -> None:
        """`asked` is the value of `-S`."""
        self.shell = asked
        self.interpreter: tuple[str, ...] = ()
        self.notice: str | None = None
        first_line = re.match(r"#![ \t]*(.*)", script)
        named = first_line[1].split() if first_line else []
        rules = site.shells_in(queue) if site else set()
        modes = {rule and rule.heeds_first_line for rule in rules}
        shells = {asked or (rule and rule.path) for rule in rules}
        if len(shells) == 1:
            self.shell = asked or next(iter(shells))
        if modes == {True}:
            if asked and not _same(named, asked):
                self.notice = f"-S {asked} is ignored, as by Grid Engine: the first line decides"
        elif site and modes == {False} and self.shell:
            self.interpreter = _started(self.shell, site)
            if named and not (asked or _same(named, self.shell)):
                self.notice = (
                    f"the queue's shell, {self.shell}, runs the script, and its first line is"
                    " ignored, as by Grid Engine; name another with #$ -S"
                )
        else:
            self.interpreter = (asked,) if asked and not _same(named, asked) else ()
            if site:
                self.notice = (
                    "jobd cannot tell how the job's queue starts scripts, so -S or else the first"
                    " line names the shell, which is no login shell; name one queue with -q"
                )


def _same(named: list[str], shell: str) -> bool:
    return os.path.basename(shell) in map(os.path.basename, named[:2])  # `env` may come first.


def _started(shell: str, site: Site) -> tuple[str, ...]:
    if os.path.basename(shell) not in site.login_shells:
        return (shell,)
    return (*_AS_LOGIN_SHELL, shell) if shell.endswith("csh") else (shell, "-l")
