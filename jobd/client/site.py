"""What a site tells the clients on all its hosts: where its service is, and who else may serve.

Nearly every command reads the file, so it has plain `name = value` lines. Loading a TOML parser
would slow them all.
"""

import os
import re

from jobd.wire import places
from jobd.wire.errors import Code, JobdError
from jobd.wire.text import decode_text, plain_key

VARIABLE = "JOBD_SITE_FILE"
_YES, _NO = ("yes", "true", "on", "1"), ("no", "false", "off", "0")
_QUOTES = "\"'\u2018\u2019\u201c\u201d"


class Site:
    def __init__(self, path: str) -> None:
        self.path = path
        self.service_host: str | None = None
        self.private_daemons = True

    def has_service(self) -> bool:
        """A service counts even while it is stopped, or an upgrade would send users elsewhere."""
        declared = self.service_host is not None or not self.private_daemons
        return declared or os.path.isdir(os.path.dirname(places.SYSTEM_SOCKET))

    def other_host(self) -> str | None:
        """Returns the service's host, unless that is this one."""
        from jobd.wire.hosts import same_host  # Only error messages need this module.

        host = self.service_host
        return None if host is None or same_host(host, os.uname().nodename) else host

    def advice(self) -> str:
        """Returns advice for someone who wants the service, and gets no answer."""
        if host := self.other_host():
            return f"this site's jobd service is on the host {host}, so run jobd there"
        return "ask an administrator whether the jobd service is running"

    def refusal(self) -> str | None:
        """Returns why a private daemon may not start, if it may not."""
        if self.private_daemons:
            return None
        where = f" on the host {self.service_host}" if self.service_host else ""
        return (
            f"{self.path} forbids private daemons; use this site's jobd service{where},"
            f" whose socket is {places.SYSTEM_SOCKET}"
        )


def read() -> Site:
    """Raises JobdError for a bad file: a guess could send a cancel to another daemon's job 7."""
    site = Site(os.environ.get(VARIABLE) or places.SITE_FILE)
    try:
        with open(site.path, "rb") as file:
            _parse(decode_text(file.read()), site)
    except OSError as error:
        # Sites with no such file may have closed /etc/jobd to users.
        if site.path != places.SITE_FILE or os.path.lexists(site.path):
            raise JobdError(Code.INVALID, f"cannot read {site.path}: {error.strerror}") from None
    except ValueError as error:
        raise JobdError(Code.INVALID, f"{site.path}, {error}") from None
    return site


def _parse(text: str, site: Site) -> None:
    seen: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if not (setting := line.partition("#")[0].strip()):
            continue
        name, equals, value = (part.strip().strip(_QUOTES) for part in setting.partition("="))
        key = plain_key(name)
        try:
            if not equals:
                raise ValueError(f"{setting[:80]!r} is not of the form name = value")
            if seen.setdefault(key, number) != number:
                raise ValueError(f"{key} is already set on line {seen[key]}")
            _set(site, key, value)
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None


def _set(site: Site, key: str, value: str) -> None:
    if key == "service_host":
        if not re.fullmatch(r"\w[\w.-]*", value):
            raise ValueError(f"{key} must be one host's name, not {value[:80]!r}")
        site.service_host = value.rstrip(".")
    elif key == "private_daemons":
        if value.lower() not in _YES + _NO:
            raise ValueError(f"{key} must be yes or no, not {value[:80]!r}")
        site.private_daemons = value.lower() in _YES
    else:
        known = "service_host and private_daemons"
        raise ValueError(f"there is no setting {key[:80]!r}; this file has only {known}")
