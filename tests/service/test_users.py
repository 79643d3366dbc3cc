"""Whose rights a job has, with real accounts."""

import os
import pwd
import shutil
import subprocess
from pathlib import Path

import pytest

from jobd.host.agents import Agents
from tests.harness import LOCAL, ApiError, alive, until
from tests.service.support import GATE, becoming, owned_by, reload, seen_by, unused_id


@pytest.fixture(params=["local", "slurm"])
def anywhere(request):
    backend = LOCAL if request.param == "local" else request.getfixturevalue("slurm").backend
    request.getfixturevalue("open_daemon").settings["backends"] = {"here": backend}
    return request.getfixturevalue("site")


@pytest.fixture
def vault(open_daemon):
    """Only root and its group may look inside."""
    folder = open_daemon.root / "vault"
    folder.mkdir(0o770)
    (folder / "secret").write_text("key=swordfish\n")
    yield folder
    assert {file.name: file.read_text() for file in folder.iterdir()} == {
        "secret": "key=swordfish\n"
    }


def test_a_job_and_its_files_belong_to_the_caller_alone(anywhere, people):
    daemon, ann = anywhere.daemon, anywhere.ann
    shared = daemon.root / "for-the-team"
    shared.write_text("data\n")
    shutil.chown(shared, group=people.team)
    shared.chmod(0o040)
    script = f"#!/bin/sh\nid -un; id -Gn; cat for-the-team; printf 'a=\\351' >$JOBD_ATTRS; {GATE}"
    job = ann.submit(script=script, inputs=[str(shared)], env={"WORD": "swordfish"}, priority=5)
    view = ann.reach(job, state="running", attrs={"a": "é"})
    assert ann.logs(job) == f"{ann.name}\n{people.staff} {people.team}\ndata\n"

    home = daemon.root / "jobs" / str(ann.uid)
    assert {path.lstat().st_uid for path in (home, *home.rglob("*"))} == {ann.uid}
    look = ["find", daemon.root, "-type", "f", "-readable", "-printf", "%f\n"]
    readable = subprocess.run(look, capture_output=True, text=True, **becoming(people.bob)).stdout
    assert set(readable.split()) <= {"config.toml", "daemon.log", ".jobd"}

    ann.act(job, "cancel")
    ann.reach(job, state="cancelled", workdir_state="removed")
    assert not os.path.exists(view["workdir"])
    assert "swordfish" not in daemon.log.read_text()
    assert "level=warning" not in daemon.log.read_text()


def test_no_path_in_a_spec_has_more_rights_than_its_owner(anywhere, vault):
    ann, secret = anywhere.ann, str(vault / "secret")
    paths = [
        {"cwd": str(vault)},
        {"stdout": secret},
        {"stderr": str(vault / "new")},
        {"stdout": "{env:WHERE}", "cwd": "/", "env": {"WHERE": secret}},
        {"inputs": [secret]},
    ]
    for job in [ann.submit("echo written", **spec) for spec in paths]:
        assert ann.ended(job)["state"] == "failed"
        assert "swordfish" not in ann.logs(job) + ann.logs(job, "stderr") + str(ann.history(job))
    job = ann.submit("true", stdout="/dev/stderr", hold=True)
    assert "listening" not in ann.logs(job)


def test_no_link_or_marker_has_more_rights_than_its_owner(site, vault):
    ann = site.ann
    job = ann.submit(
        f"""out=$(readlink /proc/$$/fd/1)
        for name in "$out" $JOBD_ATTRS $JOBD_DIR/.FAILED $JOBD_DIR/.CANCEL $JOBD_DIR/.VACATE; do
            ln -sf {vault}/secret $name
        done
        ln -s {vault} inside; touch ready; {GATE}"""
    )
    workdir = Path(ann.show(job)["workdir"])
    until((workdir / "ready").exists)
    assert "Permission denied" in ann.logs(job)
    ann.act(job, "modify", attrs={"b": "c"})
    ann.act(job, "cancel")
    assert "swordfish" not in str(ann.reach(job, workdir_state="removed")) + str(ann.history(job))

    swapped = ann.submit(f"cd /; rmdir $JOBD_WORKDIR; ln -s {vault} $JOBD_WORKDIR")
    ann.ended(swapped)
    ann.act(swapped, "remove")
    until(lambda: "removed" in ann.history(swapped)[-1]["message"])


def test_a_job_that_loses_its_runner_costs_no_other_user_a_process(site, people):
    job = site.ann.submit(f"echo $JOBD_TOKEN $PPID $$; {GATE}")
    token, runner, shell = until(lambda: site.ann.logs(job)).split()
    with subprocess.Popen(
        ["/bin/sleep", "600"], env={"JOBD_TOKEN": token}, **becoming(people.bob)
    ) as bobs:
        try:
            os.kill(int(runner), 9)
            assert site.ann.ended(job)["state"] == "failed"
            assert (alive(shell), alive(bobs.pid)) == (False, True)
        finally:
            bobs.kill()


@pytest.mark.parametrize("anywhere", ["slurm"], indirect=True)
def test_slurm_gives_an_administrator_rights_that_it_denies_the_owner(anywhere, slurm, vault):
    ann, ada = anywhere.ann, anywhere.ada
    for native in ("--uid=0", "--gid=0", f"--output={vault}/new"):
        try:
            job = ann.submit("id -u; id -g", native=[native])
        except ApiError:
            continue
        ann.ended(job)
        assert "0" not in ann.logs(job).split()

    running, queued = (
        ann.submit(GATE, time_limit="10m"),
        ann.submit("true", native=["--begin=now+1hour"]),
    )
    ids = [
        until(lambda: ann.reach(running, state="running")["native_id"]),
        ann.reach(queued, state="queued")["native_id"],
    ]
    for job, change in ((running, {"time_limit": "20m"}), (queued, {"priority": 7})):
        with pytest.raises(ApiError, match="Slurm"):
            ann.act(job, "modify", **change)
        ada.act(job, "modify", **change)
    assert slurm.run("squeue", "-hj", ids[0], "-o", "%u %l").split() == [ann.name, "20:00"]
    assert slurm.run("squeue", "-hj", ids[1], "-o", "%y").strip() == "-7"


@pytest.mark.anyio
async def test_an_agent_imports_what_it_is_to_run_before_it_becomes_a_user(
    people, tmp_path, monkeypatch
):
    (tmp_path / "only_for_root.py").write_text("import os\ndef who() -> int: return os.geteuid()\n")
    monkeypatch.syspath_prepend(tmp_path)
    agents = Agents()
    try:
        who = __import__("only_for_root").who
        assert await agents.call(people.ann.pw_uid, 60, who) == people.ann.pw_uid
    finally:
        await agents.aclose()


def test_a_uid_with_no_account_is_refused_at_once(site):
    reload(site.daemon, access={"users": ["*"], "run_as": "caller"})
    uid = unused_id()
    nameless = seen_by(pwd.struct_passwd(("", "", uid, uid, "", "", "")), site.daemon)
    with pytest.raises(ApiError, match=r"403.*has no account"):
        nameless.submit("true")


def test_only_an_administrator_names_another_user_and_it_grants_nothing(site):
    with pytest.raises(ApiError, match="403"):
        site.ann.submit("true", for_user=site.bob.name)
    job = site.ada.submit("id -un", for_user="root")
    assert (site.ada.ended(job)["user"], site.ada.logs(job)) == ("root", f"{site.ada.name}\n")


def test_an_unprivileged_community_account_serves_a_gateway(open_daemon, people):
    community = people.sam
    daemon = owned_by(community, open_daemon)
    daemon.write_config()
    assert (
        "needs a daemon that runs as root"
        in daemon.jobd("serve", "--config", daemon.config, status=2).stderr
    )

    daemon.settings["access"] = {
        "users": [f"@{people.staff}"],
        "admins": ["root"],
        "run_as": "daemon",
    }
    daemon.settings["limits"] = {"max_waiting_per_user": 1}
    gateway, bob = seen_by(people.ann, daemon.start()), seen_by(people.bob, daemon)
    job = gateway.submit("id -un", for_user="carol@example.org")
    assert gateway.ended(job)["user"] == "carol@example.org"
    assert gateway.logs(job) == f"{community.pw_name}\n"
    assert bob.jobs("user=carol@example.org") == []

    assert gateway.logs(gateway.ended(gateway.submit("id -g", group=True))["id"]) == (
        f"{community.pw_gid}\n"
    )
    with pytest.raises(ApiError, match=r"403.*run as the daemon's user"):
        gateway.submit("true", group=people.team)

    held = [gateway.submit("true", hold=True, key="k", for_user=name) for name in ("dan", "eve")]
    assert held[0] != held[1]
    with pytest.raises(ApiError, match=r"429.*for dan"):
        gateway.submit("true", hold=True, for_user="dan")
