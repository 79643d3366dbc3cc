"""A remote place with no daemon round it, against a real sshd."""

import ast
import importlib
import os
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest
from anyio.to_thread import run_sync

import jobd
from jobd.host import commands
from jobd.host.agents import AgentError, Agents, Hung
from jobd.jobdirs import prepare, removal
from jobd.jobdirs.layout import Layout
from jobd.places import shipping
from jobd.places.place import Here
from jobd.places.remote import Remote
from jobd.places.settings import RemoteSettings
from jobd.supervisor.io.effects import AGENT_MODULES
from tests.harness import alive, stopped, until
from tests.places.sshd import USER, Sshd

pytestmark = pytest.mark.anyio

UID = os.geteuid()
FAR_PYTHONS = "\0-P\0-X\0utf8"


@pytest.fixture
def make_place(tmp_path, monkeypatch):
    def make(sshd, ssh="far", **keys):
        monkeypatch.setenv("PATH", sshd.path)
        here = Here(Agents(), partial(Layout, str(tmp_path), "instance"))
        # Too long for a socket's path, and with what `ssh` would expand in one.
        folder = tmp_path / ("state %h " * 12)
        return Remote("hpc", RemoteSettings(ssh=ssh, **keys), "instance", str(folder), here)

    return make


@asynccontextmanager
async def running(place):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(place.run, lambda: None)
        await eventually(lambda: place.link or "still connecting" not in place.why_down)
        yield place
        tasks.cancel_scope.cancel()


async def eventually(condition):
    return await run_sync(until, condition)


async def shell(place, text, deadline=60):
    done = await place.call(UID, deadline, commands.run, ["sh", "-c", text], {}, 60.0)
    return done.stdout.strip()


async def refusal(place):
    with pytest.raises(AgentError) as error:
        async with place.visit():
            pass
    return str(error.value)


async def test_a_csh_account_with_noisy_files_lends_its_login_environment(make_place, monkeypatch):
    monkeypatch.setenv("OF_THIS_MACHINE", "1")
    with Sshd("/usr/bin/tcsh") as sshd:
        sshd.write(".cshrc", "seq 30000; seq 30000 > /dev/stderr; echo -n no newline\n")
        sshd.write(".login", "setenv AT_LOGIN 'a b'\n")
        setup = "echo 'hi!'; read nothing\nexport SET_UP=\"it's $AT_LOGIN \\\\ é!\""
        async with running(make_place(sshd, ("dead", "far"), setup=setup)) as place:
            assert await shell(place, "id -u") == str(sshd.uid)
            assert place.link.host == "far"

        remembered = make_place(sshd)
        environment = remembered.accounts.login_environment(UID)
        assert environment["SET_UP"] == "it's a b \\ é!"
        assert [name for name in environment if name.startswith(("SSH_", "OF_THIS"))] == []
        assert remembered.accounts.user_name(UID) == USER
        assert remembered.layout(UID).root == f"{sshd.home}/jobd-jobs"


async def test_calls_share_one_login_and_a_hung_one_is_killed_alone(sshd, make_place):
    async def echo(number):
        assert await shell(place, f"echo {number}") == str(number)

    async with running(make_place(sshd)) as place:
        async with anyio.create_task_group() as tasks:
            for number in range(12):
                tasks.start_soon(echo, number)
            with pytest.raises(Hung):
                await shell(place, "exec sleep 987", deadline=0.2)
        large = "x" * 3_000_000
        assert (await place.call(UID, 60, commands.run, ["cat"], {}, 60.0, large)).stdout == large
        await eventually(lambda: not sshd.processes("sleep\x00987"))
    await eventually(lambda: not sshd.processes(FAR_PYTHONS))
    assert sshd.logins == 1


async def test_each_step_that_fails_is_explained(sshd, make_place, monkeypatch, tmp_path):
    assert "cannot log in to dead: " in await refusal(make_place(sshd, "dead"))
    words = await refusal(make_place(sshd, setup="module load python"))
    assert words.endswith("module: command not found; setup failed with status 127")
    words = await refusal(make_place(sshd, python="~/no such"))
    assert "~/no such is missing, or is older than Python 3.11" in words

    code, msgspec = shipping.own_bundles()
    monkeypatch.setattr(shipping, "own_bundles", lambda: (code, shipping.Bundle("msgspec", {})))
    sshd.write("old/msgspec.py", "__version__ = '0.9.0'")
    place = make_place(sshd, setup="export PYTHONPATH=~/old")
    words = await refusal(place)
    assert "msgspec 0.9.0 is too old" in words
    assert f"'--dest={place.logins.folder}/wheels' 'msgspec>=0.19'" in words

    (wheels := Path(place.logins.folder, "wheels")).mkdir()
    with zipfile.ZipFile(wheels / "msgspec-1-any.whl", "w") as wheel:
        for name, data in msgspec.files.items():
            wheel.writestr(name, data)
    (sshd.home / ".cache/jobd" / code.name / "jobd/host/commands.py").unlink()  # A site's purge.
    async with place.visit():
        assert await shell(place, "echo mended") == "mended"
    assert not (sshd.home / "jobd-jobs").exists()


async def test_an_expired_account_is_tried_once_on_one_host(make_place, tmp_path):
    (ssh := tmp_path / "ssh").write_text(
        f"""#!/bin/sh
[ "$1" = -G ] && exit
echo tried >>{tmp_path}/tries
echo 'Your account has expired; please contact your system administrator.' >&2
echo 'Connection closed by 127.0.0.1 port 22' >&2
exit 255
"""
    )
    ssh.chmod(0o755)
    for _ in ("at first", "after a restart"):
        words = await refusal(make_place(SimpleNamespace(path=str(tmp_path)), ("one", "two")))
        assert "account has expired" in words
        assert words.endswith("run `jobd login hpc`")
    assert (tmp_path / "tries").read_text() == "tried\n"


async def test_an_unknown_host_key_is_not_accepted(sshd, make_place):
    (sshd.folder / "known_hosts").write_text("")
    assert "the host key of far is unknown or has changed" in await refusal(make_place(sshd))
    assert (sshd.logins, (sshd.folder / "known_hosts").read_text()) == (0, "")


@pytest.mark.soak
async def test_the_users_own_login_is_used_if_it_stands(sshd, make_place):
    with sshd.config.open("a") as config:
        config.write(f"ControlPath {sshd.folder}/%C\nControlMaster auto\nControlPersist 60\n")
    place = make_place(sshd)
    await anyio.run_process(["ssh", "far", "exit"], stdout=None, stderr=None)
    sshd.authorized_keys.write_text("")
    async with running(place):
        assert await shell(place, "echo in") == "in"
        # Its one spare session would leave none for files.
        assert "allows no more sessions" in await refusal(make_place(sshd))


async def test_only_code_that_nothing_has_used_for_long_is_removed(sshd, make_place, monkeypatch):
    monkeypatch.setattr("jobd.places.porter._FIRST_SWEEP", 0)
    monkeypatch.setattr("jobd.places.porter._SWEEP", 0.05)
    cache = sshd.home / ".cache/jobd"
    old, recent = f"jobd-{'0' * 20}", f"jobd-{'1' * 20}"
    async with running(make_place(sshd)) as place:
        await shell(place, f"cd {cache}; mkdir -p {old}/in {recent} calls; touch -d @0 {old} calls")
        await eventually(lambda: len(os.listdir(cache)) == 4)
        [own] = {*cache.glob("jobd-*")} - {cache / recent}
        await shell(place, f"touch -d @{(yesterday := int(time.time()) - 86400)} {own}")
        await eventually(lambda: own.stat().st_mtime > yesterday)
    assert [(cache / name).exists() for name in (old, recent, "calls")] == [False, True, True]


async def test_a_lost_link_is_down_before_its_session_has_closed(sshd, make_place):
    async with running(make_place(sshd)) as place:
        place.link.lose("it was cut")
        assert (place.link, place.why_down) == (None, "it was cut")
        with pytest.raises(AgentError, match="it was cut"):
            await place.ready()
        await eventually(lambda: place.link)
        assert (await shell(place, "echo back"), place.why_down) == ("back", None)


async def test_a_missing_mount_is_not_stamped_again(sshd, make_place):
    async with running(make_place(sshd)) as place:
        (root := sshd.home / "jobd-jobs").rename(sshd.home / "away")
        with pytest.raises(AgentError):
            await shell(place, "true")
        await eventually(lambda: "may not be mounted" in (place.why_down or ""))
        assert not root.exists()
        (sshd.home / "away").rename(root)
        await place.try_now()
        await eventually(lambda: place.link)


@pytest.mark.parametrize(
    "late", ["rest of a prepare", "removal", pytest.param("whole prepare", marks=pytest.mark.soak)]
)
async def test_a_frozen_agent_does_nothing_once_another_link_has_taken_over(sshd, make_place, late):
    async def call_late():
        work = prepare.prepare, layout, "token", [*map(prepare.Preparation, range(2, 100_000))], {}
        if late == "removal":
            work = removal.remove, layout, [removal.Removal(1, made.identity)]
        with pytest.raises(AgentError):
            await old.work(UID, 1, *work)

    def has_children(pid):
        return bool(Path(f"/proc/{pid}/task/{pid}/children").read_text())

    def folders():
        return set(Path(layout.home).glob("*/*/*"))

    async with running(make_place(sshd)) as old, anyio.create_task_group() as tasks:
        layout = old.layout(UID)
        first = [prepare.Preparation(1)]
        [made] = await old.work(UID, 1, prepare.prepare, layout, "token", first, {})
        [agent] = [pid for pid in sshd.processes(FAR_PYTHONS) if not has_children(pid)]
        if late != "rest of a prepare":
            os.kill(agent, signal.SIGSTOP)
        tasks.start_soon(call_late)
        if late == "rest of a prepare":
            await eventually(Path(layout.workdir(2)).exists)
            os.kill(agent, signal.SIGSTOP)
        await eventually(lambda: stopped(agent))
        before = folders()

        async with running(make_place(sshd)) as new:
            assert new.link
            os.kill(agent, signal.SIGCONT)
            await eventually(lambda: not alive(agent))
        assert folders() == before


@pytest.mark.soak
async def test_two_first_contacts_at_once_through_a_jump_host(sshd, make_place):
    async def visit():
        async with (place := make_place(sshd, "inner")).visit():
            assert await shell(place, "echo in") == "in"

    sshd.config.write_text(f"Host inner\nProxyJump far\n{sshd.config.read_text()}")
    async with anyio.create_task_group() as tasks:
        await make_place(sshd).logins.make("inner")
        tasks.start_soon(visit)
        tasks.start_soon(visit)
    kinds = sorted(each.name.partition("-")[0] for each in (sshd.home / ".cache/jobd").iterdir())
    assert (kinds, sshd.logins) == (["jobd", "msgspec"], 2)


@pytest.mark.soak
async def test_a_hung_link_is_noticed_and_comes_back_without_a_login(sshd, make_place):
    async with running(make_place(sshd)) as place:
        sshd.hang()
        for _ in ("under way", "afterwards"):
            with pytest.raises(AgentError, match="far has stopped answering"):
                await shell(place, "true")
        sshd.heal()
        await eventually(lambda: place.link)
        assert (await shell(place, "echo back"), sshd.logins) == ("back", 1)


@pytest.mark.soak
async def test_a_hub_that_hears_nothing_ends_with_its_agents(sshd, make_place):
    async with running(make_place(sshd)) as place:
        await shell(place, "true")
        hub, agent = sshd.processes(FAR_PYTHONS)  # A new login will start another hub meanwhile.
        sshd.hang()
        await run_sync(until, lambda: not (alive(hub) or alive(agent)), 120)


def called_by_agents():
    """The modules of the functions that are passed to a `call` or a `work`."""
    for path in Path(jobd.__file__).parent.rglob("*.py"):
        text = path.read_text()
        if "gria" in path.parts or not ("agents.call(" in text or ".work(" in text):
            continue
        parts = path.relative_to(Path(jobd.__file__).parents[1]).with_suffix("").parts
        names = vars(importlib.import_module(".".join(parts)))
        for node in ast.walk(ast.parse(text)):
            match node:
                case ast.Call(ast.Attribute(attr="call" | "work"), [_, _, ast.Name(name), *_]):
                    function = names.get(name)
                case ast.Call(
                    ast.Attribute(attr="call" | "work"),
                    [_, _, ast.Attribute(ast.Name(module), name), *_],
                ):
                    function = getattr(names.get(module), name, None)
                case _:
                    continue
            if function is not None:
                yield function.__module__


def test_what_agents_call_needs_only_what_is_shipped(tmp_path):
    modules = {*called_by_agents(), *AGENT_MODULES, "jobd.places.far_hub", "jobd.places.ferry"}
    assert "jobd.drivers.gridengine.defaults" in modules
    for bundle in shipping.own_bundles():
        (tmp_path / "bundle.zip").write_bytes(bundle.archive)
        with zipfile.ZipFile(tmp_path / "bundle.zip") as archive:
            archive.extractall(tmp_path)
    script = f"import {', '.join(modules)}"
    subprocess.run([sys.executable, "-ES", "-c", script], cwd=tmp_path, check=True)
