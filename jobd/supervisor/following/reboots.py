"""Telling from boot ids that an attempt's host has rebooted, which proves it dead there."""

from collections import defaultdict

from jobd.supervisor.common.site import Site
from jobd.supervisor.following.trail import Trail

_Host = tuple[int, str | None, str | None]


class Reboots:
    def __init__(self, site: Site, is_this_site: bool) -> None:
        self._is_this_site = is_this_site
        self._site = site
        self._in_doubt = defaultdict[_Host, dict[Trail, None]](dict)
        self._host_of: dict[Trail, _Host] = {}

    def look_out_for(self, trail: Trail) -> None:
        """For an attempt whose node is down, or whose lock is held."""
        if trail.started and (host := _host(trail)) and trail not in self._host_of:
            self._host_of[trail] = host
            self._in_doubt[host][trail] = None
            if self._is_this_site and trail.claim and trail.claim.host == self._site.host:
                _compare(trail, self._site.boot_id)

    def started(self, newer: Trail) -> None:
        """An attempt that was sent after another had started shows a later boot id."""
        if newer.claim and newer.claim.boot_id and (host := _host(newer)):
            for older in self._in_doubt.get(host, ()):
                if older.claim_read_at < newer.sent_at:
                    _compare(older, newer.claim.boot_id)

    def drop(self, trail: Trail) -> None:
        if host := self._host_of.pop(trail, None):
            del self._in_doubt[host][trail]
            if not self._in_doubt[host]:
                del self._in_doubt[host]


def _host(trail: Trail) -> _Host | None:
    """With the owner, since a job can write anything in its claim."""
    claim = trail.claim
    return (trail.job.uid, claim.host, claim.node) if claim and claim.host else None


def _compare(trail: Trail, boot_id: str) -> None:
    if trail.claim and trail.claim.boot_id not in (None, boot_id) and trail.attempt.host:
        trail.note_dead([trail.attempt.host], "its node has rebooted")
