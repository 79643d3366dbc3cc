"""`jobd install-service`: copying the systemd units and the example configuration into place."""

import os
import re
import sys

import jobd
from jobd.cli.command import Args, Command, Exit, Failure, Option
from jobd.client import site
from jobd.wire.places import user_config

_PYTHON_IN_UNITS = "/opt/jobd/bin/python"
_UNITS = "/etc/systemd/system"
_CONFIG = "/etc/jobd/config.toml"
_RUNNER_UNITS = ("jobd-runner.socket", "jobd-runner@.service")

# This says where each file goes, and what its source in systemd/ is.
_SYSTEM = {
    **{f"{_UNITS}/{u}": f"system/{u}" for u in ("jobd.service", "jobd.socket", *_RUNNER_UNITS)},
    "/etc/tmpfiles.d/jobd.conf": "tmpfiles.conf",
}
_COMMUNITY = {
    **{
        f"{_UNITS}/{unit}.d/community.conf": f"community/{unit}.conf"
        for unit in ("jobd.service", *_RUNNER_UNITS)
    },
    "/etc/sysusers.d/jobd.conf": "community/sysusers.conf",
    "/etc/tmpfiles.d/jobd-community.conf": "community/tmpfiles.conf",
}


@Command(
    usage="[--community | --user] [--root DIR]",
    options={
        "options": (
            Option("--community", None, "run the daemon and all jobs as the account jobd"),
            Option("--user", None, "install a service of your own, for `systemctl --user`"),
            Option("--root", "DIR", "write below DIR, to build a package or an image"),
        )
    },
    examples=("jobd install-service", "jobd install-service --user"),
)
def install_service(args: Args) -> int:
    """Install jobd's systemd units.

    They run this installation of jobd. The system service also gets /etc/jobd/config.toml, if
    there is none. Nothing is started or removed. It prints the files that it wrote.
    """
    if args.user and args.community:
        raise Failure("--community is for the system service, so it cannot go with --user")
    if args.user and not args.root and (why := site.read().refusal()):
        raise Failure(why)
    root = (args.root or "").rstrip("/")
    sources = _user_units() if args.user else _SYSTEM | (_COMMUNITY if args.community else {})
    files = {
        root + place: _shipped(f"systemd/{source}").replace(_PYTHON_IN_UNITS, _python())
        for place, source in sources.items()
    }
    if not args.user and not os.path.lexists(root + _CONFIG):
        files[root + _CONFIG] = _shipped("config.example.toml")
    os.umask(0o022)  # The community account has to read the configuration.
    for path, text in files.items():
        _write(path, text)
        print(path)
    return Exit.DONE


def _user_units() -> dict[str, str]:
    folder = os.path.dirname(os.path.dirname(user_config())) + "/systemd/user"
    runners = {f"{folder}/{unit}": f"system/{unit}" for unit in _RUNNER_UNITS}
    return {f"{folder}/jobd.service": "user/jobd.service", **runners}


def _shipped(name: str) -> str:
    """A wheel has these files inside the package, and a checkout has them beside it."""
    package = jobd.__path__[0]
    folder = f"{package}/share" if os.path.isdir(f"{package}/share") else f"{package}/.."
    with open(f"{folder}/{name}", encoding="utf-8") as file:
        return file.read()


def _python() -> str:
    """This interpreter, as the first word of a unit's command."""
    if re.search(r"""["'\\$\x00-\x1f]""", sys.executable):
        raise Failure(f"systemd cannot run {sys.executable!r}; install jobd under a plainer path")
    word = sys.executable.replace("%", "%%")
    return f'"{word}"' if " " in word else word


def _write(path: str, text: str) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # The file is renamed into place, since a masked unit is a link to /dev/null.
        with open(f"{path}.new", "w", encoding="utf-8") as file:
            file.write(text)
        os.replace(file.name, path)
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror}", Exit.FAILED) from None
