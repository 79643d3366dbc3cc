"""The keys that make a batch backend remote."""

import re

from jobd.config import Table


class RemoteSettings(Table, frozen=True, kw_only=True):
    ssh: str | tuple[str, ...]  # As `ssh` takes it. A list is tried in turn.
    jobs_dir: str = "~/jobd-jobs"
    setup: str = ""  # Shell text that runs there first.
    python: str | None = None  # By default, the first there that is new enough.

    def __post_init__(self) -> None:
        if not self.hosts or not all(re.fullmatch(r"[^-\s\0][^\s\0]*", h) for h in self.hosts):
            raise ValueError(
                "ssh must name a host as `ssh` takes it, or a list of them, and no options"
            )
        if not self.jobs_dir.startswith(("/", "~/")):
            raise ValueError(f"jobs_dir must begin with / or ~/, and {self.jobs_dir!r} does not")

    @property
    def hosts(self) -> tuple[str, ...]:
        return (self.ssh,) if isinstance(self.ssh, str) else self.ssh
