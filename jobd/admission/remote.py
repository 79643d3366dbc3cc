"""What becomes of a spec on a remote backend, where its caller's directory means nothing."""

import os

import anyio
from msgspec.structs import replace

from jobd.drivers.contract import DriverError
from jobd.host.agents import AgentError
from jobd.places.accounts import Accounts
from jobd.wire.placeholders import ALL, NUMBERS, escape
from jobd.wire.spec import Spec

_PATIENCE = 20.0  # For the first contact. A job that needs no facts from there never waits.


def objection(spec: Spec) -> str | None:
    if spec.application is not None:
        return "it is remote, and an application's files are on the daemon's machine"
    if not isinstance(spec.group, bool | None):
        return "it is remote, so its jobs run in the usual group of the account there"
    return None


async def login_environment(accounts: Accounts, uid: int) -> dict[str, str]:
    """Raises DriverError if the place has never been reached, and cannot be now."""
    try:
        with anyio.fail_after(_PATIENCE):
            await accounts.ready()
    except (AgentError, TimeoutError) as error:
        why = str(error) or "it has not answered"
        raise DriverError(f"jobd must log in there once before it takes this job: {why}") from None
    return accounts.login_environment(uid)


def _chosen_directory(spec: Spec) -> str | None:
    return None if spec.scratch or spec.cwd == spec.submit_dir else spec.cwd


async def home_for(spec: Spec, accounts: Accounts, uid: int) -> str:
    """That of the account there, if the spec has any use for it."""
    if os.path.isabs(_chosen_directory(spec) or "/"):
        return "/"
    try:
        return (await login_environment(accounts, uid)).get("HOME", "/")
    except DriverError as error:
        raise ValueError(f"cwd: give it as an absolute path, or else {error}") from None


def directory(spec: Spec, home: str) -> str | None:
    """None for a working directory of its own. A relative one starts at home, as it does in ssh."""
    if (cwd := _chosen_directory(spec)) is None:
        return None
    if cwd.startswith("~"):
        if cwd.partition("/")[0] != "~":
            raise ValueError(f"cwd: write {cwd!r} in full; only ~/ is known on a remote backend")
        cwd = cwd[1:].lstrip("/")
    return os.path.join(home, cwd).rstrip("/") or "/"


def as_run_there(spec: Spec, home: str) -> Spec:
    """Its umask stays, since its results are written here."""
    cwd, here = directory(spec, home), spec.submit_dir
    creates = tuple(_below(_below(each, cwd, NUMBERS), here, NUMBERS) for each in spec.creates)
    return replace(
        spec,
        cwd=cwd,
        submit_dir=None,
        stdout=spec.stdout and _below(spec.stdout, here, ALL),
        stderr=spec.stderr and _below(spec.stderr, here, ALL),
        creates=creates,
        collect_to=spec.collect_to or (here if creates else None),
        limits=None,
    )


def notice(spec: Spec, backend: str) -> str | None:
    """For a spec as it is run there, with a path that could be taken for this machine's."""
    for path in (spec.stdout, spec.stderr, *spec.creates):
        if path and os.path.isabs(path) and path != os.devnull:
            return f"{path} is a path on {backend}, and what is written to it stays there"
    return None


def _below(pattern: str, folder: str | None, words: str) -> str:
    """Relative to the folder, if it lies in that."""
    if folder is None or pattern == os.devnull:
        return pattern
    return pattern.removeprefix(f"{escape(folder, words).rstrip('/')}/") or "."
