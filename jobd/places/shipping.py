"""Getting jobd's code, and a msgspec that suits, to the far end of a channel."""

import hashlib
import io
import json
import re
import shlex
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path

import msgspec
from anyio.to_thread import run_sync
from msgspec import Struct

from jobd.host.agents import AgentError
from jobd.places.channel import Channel
from jobd.places.facts import Facts
from jobd.places.far_boot import MANIFEST, OLDEST_MSGSPEC, SERVING
from jobd.places.words import last_words

WHEELS = "wheels"  # In the backend's folder under `state_dir`.


class Bundle:
    """Files that are named after their content, so that the two ends never differ."""

    def __init__(self, title: str, files: dict[str, bytes]) -> None:
        self.files = files
        digest = hashlib.sha256(msgspec.msgpack.encode(sorted(files.items())))
        self.name = f"{title}-{digest.hexdigest()[:20]}"

    @cached_property
    def archive(self) -> bytes:
        with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
            for name, data in self.files.items():
                packed.writestr(name, data)
            packed.writestr(MANIFEST, json.dumps({n: len(d) for n, d in self.files.items()}))
        return archive.getvalue()


class _Obstacle(Struct):
    missing: str | None = None  # A bundle's name.
    unsuitable: str | None = None  # What is wrong with that msgspec.
    error: str | None = None


@cache
def own_bundles() -> tuple[Bundle, Bundle]:
    """jobd and msgspec. They are read once, while the installation is still the daemon's own."""

    def read(*packages: str) -> Bundle:
        files = {}
        for package in packages:
            spec = find_spec(package)
            assert spec is not None
            folder = Path(str(spec.origin)).parent
            for path in folder.rglob("*"):
                if "__pycache__" not in path.parts and path.is_file():
                    files[str(path.relative_to(folder.parent))] = path.read_bytes()
        return Bundle(packages[0], files)

    # The executor's jobs need cloudpickle.
    return read("jobd", "cloudpickle"), read("msgspec")


def _boot() -> bytes:
    text = own_bundles()[0].files["jobd/places/far_boot.py"]
    return b"%d\n%b" % (len(text), text)


def _order(
    bundles: list[str], module: str, function: str, fence: str | None, **more: object
) -> bytes:
    order = {"bundles": bundles, "module": module, "function": function, "fence": fence}
    return json.dumps(order | {"size": 0, "is_last": False} | more).encode() + b"\n"


def opening(
    bundles: list[str], module: str, function: str, fence: str | None
) -> tuple[bytes, bytes]:
    """With the bundles there already: all that a new session is sent, and the end of its answer."""
    return _boot() + _order(bundles, module, function, fence, is_last=True), SERVING


async def meet(channel: Channel) -> Facts:
    await channel.greeted()
    return await channel.ask(_boot(), Facts)


async def become(
    channel: Channel, facts: Facts, folder: str, function: Callable[..., None], fence: str | None
) -> list[str]:
    """Has the far end call the function with the channel's two files. Names the bundles."""
    wheels, why = Path(folder, WHEELS), ""
    for library in _libraries(facts, wheels):
        unsent = {each.name: each for each in (own_bundles()[0], *library)}
        bundles, name, archive = [*unsent], None, b""
        while True:
            order = _order(
                bundles, function.__module__, function.__name__, fence, sent=name, size=len(archive)
            )
            obstacle = await channel.ask(order + archive, _Obstacle)
            if (name := obstacle.missing) is None or name not in unsent:
                break
            archive = await run_sync(getattr, unsent.pop(name), "archive")
        if obstacle == _Obstacle():
            return bundles
        if obstacle.unsuitable is None:
            words = obstacle.error or "jobd's code did not stay where it was put"
            raise AgentError(f"on {channel.host}, {last_words(words.encode())}")
        why = last_words(obstacle.unsuitable.encode())
    raise AgentError(
        f"the Python on {channel.host} needs its own build of msgspec ({why}). "
        f"Run this on the daemon's machine: {_download_command(facts, wheels)}"
    )


def _libraries(facts: Facts, wheels: Path) -> Iterator[list[Bundle]]:
    """The ways to have msgspec there, from the best to the worst."""
    own, core = own_bundles()[1], f"msgspec/_core{facts.extension}"
    if core in own.files:
        yield [own]
    yield []  # It may be installed there.
    for path in sorted(wheels.glob("msgspec-*.whl"), reverse=True):
        try:
            with zipfile.ZipFile(path) as wheel:
                names = [name for name in wheel.namelist() if not name.endswith("/")]
                if core in names:
                    yield [Bundle("msgspec", {name: wheel.read(name) for name in names})]
        except (OSError, zipfile.BadZipFile, zlib.error) as error:
            raise AgentError(f"cannot read {path}: {error}; delete it") from None


def _download_command(facts: Facts, wheels: Path) -> str:
    kind, version = facts.libc
    systems = ["manylinux2014"] if kind == "glibc" else ["musllinux_1_1", "musllinux_1_2"]
    if kind == "glibc" and [*map(int, re.findall(r"[0-9]{1,4}", version))] >= [2, 28]:
        systems.append("manylinux_2_28")
    machine = re.sub(r"\W", "_", facts.machine)
    return shlex.join([
        "pip", "download", "--no-deps", "--only-binary=:all:",
        "--python-version={}.{}".format(*facts.version),
        *(f"--platform={system}_{machine}" for system in systems),
        f"--dest={wheels.resolve()}", "msgspec>={}.{}".format(*OLDEST_MSGSPEC),
    ])  # fmt: skip
