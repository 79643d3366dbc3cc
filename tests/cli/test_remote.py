"""Clients of a daemon behind SSH. A stand-in for ssh runs the far command in another home."""

import asyncio
import hashlib
import json
import os
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

import jobd
from jobd.cli import sweep
from jobd.cli.command import Failure
from jobd.jobdirs import uploads
from jobd.jobdirs.layout import Layout
from jobd.wire import places
from jobd.wire.listings import Piece
from jobd.wire.login import is_refusal
from tests.clusters.servers import require
from tests.harness import ApiError, Daemon, until

SSH = """#!/bin/sh
echo $$ >>{logins}
echo "$*" >{logins}.words
for word; do host=$command; command=$word; done
case $host in
locked) echo "locked: Permission denied (publickey)." >&2; exit 255;;
bare) path=/nowhere;;
*) path={bin}:/usr/bin:/bin;;
esac
printf 'Welcome!\\nNo line end'
shell=$(command -v csh || echo /bin/sh)
cd {home} && exec env -i HOME={home}/$host PATH=$path $shell -c "$command"
"""
WITHOUT_LINUX = """
import os, sys
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource"]))
del os.O_PATH
def refuse(event, arguments):
    assert not (event == "open" and str(arguments[0]).startswith("/proc")), arguments
sys.addaudithook(refuse)
"""


class Desk(Daemon):
    def __init__(self, root):
        super().__init__(root / "desk")
        self._logins, programs = root / "logins", root / "bin"
        self._logins.touch()
        programs.mkdir()
        (root / "far/login").mkdir(parents=True)
        ssh = SSH.format(logins=self._logins, bin=programs, home=root / "far")
        for name, text in ("ssh", ssh), ("jobd", f'#!/bin/sh\nexec {sys.executable} -m jobd "$@"'):
            (programs / name).write_text(text)
            (programs / name).chmod(0o755)
        path = f"{programs}:{os.environ['PATH']}"
        self.env |= {"JOBD_SOCKET": "ssh://login", "PATH": path, "SECRET": "mine"}
        self.program = [sys.executable, "-c", f"{WITHOUT_LINUX}\nimport jobd.__main__"]

    def logins(self):
        return [*map(int, self._logins.read_text().split())]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    if os.path.exists(os.path.dirname(places.SYSTEM_SOCKET)):
        pytest.skip("commands would go to this machine's own jobd")
    desk = Desk(tmp_path_factory.mktemp("ssh"))
    assert "`jobd serve` starts one" in desk.jobd("list", status=3).stderr
    assert "started a daemon for you" in desk.jobd("submit", "true").stderr
    yield desk
    desk.jobd("stop")


def test_a_job_gets_the_inputs_and_nothing_else_of_this_machine(desk):
    (desk.root / "tree/empty").mkdir(parents=True)
    (desk.root / "tree/{id}").write_bytes(large := os.urandom(9 << 20))
    (desk.root / "tree/tool").write_text("#!/bin/sh\necho ${SECRET-unset} $PWD; sha256sum tree/to")
    (desk.root / "tree/tool").chmod(0o755)
    (desk.root / "tree/to").symlink_to("{id}")
    before = len(desk.logins())
    secret, folder, digest, _ = desk.jobd("run", "--input", "tree", "tree/tool").stdout.split()
    assert (secret, digest) == ("unset", hashlib.sha256(large).hexdigest())
    assert "/far/login/" in folder
    assert Path(folder, "tree/empty").is_dir()
    assert len(desk.logins()) == before + 1
    assert "full path on its side" in desk.jobd("submit", "--cwd", ".", "true", status=2).stderr
    assert "gone" in desk.jobd("submit", "--input", "gone", "true", status=2).stderr


def test_resume_goes_by_what_the_inputs_hold(desk):
    def submit():
        words = ("--resume", "--input", "in{index}", "--array", "1-2", "--creates", "out")
        done = desk.jobd("submit", *words, "--shell", "cat in? >out")
        desk.jobd("wait", done.stdout.strip())
        return done

    for index in "12":
        (desk.root / f"in{index}").write_text(index)
    assert "jobd fetch" in submit().stderr
    (desk.root / "in1").touch()
    assert "2 done" in submit().stderr
    (desk.root / "in1").write_text("3")
    desk.jobd("fetch", submit().stdout.split("-")[0])
    assert (desk.root / "out").read_text() == "3"


def test_the_rows_of_a_sweep_may_name_their_results_alike(desk):
    for name in "ab":
        (desk.root / name).write_text(name)
    words = ("--each", "-", "--input", "{line}", "--creates", "copy", "cp", "{line}", "copy")
    desk.jobd("wait", ids := desk.jobd("submit", *words, input="a\nb\n").stdout.strip())
    desk.jobd("fetch", ids.split("-")[1])
    assert (desk.root / "copy").read_text() == "b"


def test_a_run_outlasts_a_lost_link(desk, tmp_path):
    gate = f"echo begun; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo ended"
    with desk.spawn("run", "--shell", gate) as running:
        assert running.stdout.readline() == "begun\n"
        os.kill(desk.logins()[-1], signal.SIGKILL)
        (tmp_path / "go").touch()
        assert running.communicate(timeout=60)[0] == "ended\n"
    assert running.returncode == 0


@pytest.mark.parametrize(
    ("host", "words"), [("locked", "Permission denied"), ("bare", "jobd is not on the PATH")]
)
def test_a_failed_login_is_explained_and_not_repeated(desk, monkeypatch, tmp_path, host, words):
    monkeypatch.setenv("PATH", desk.env["PATH"])
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    before = len(desk.logins())
    with pytest.raises(jobd.Unreachable, match=words):
        jobd.Client(f"ssh://{host}", patience=0.2).status()
    assert len(desk.logins()) == before + 1


def test_the_next_command_does_not_repeat_a_refused_login(desk):
    def attempt():
        env = desk.env | {"JOBD_SOCKET": "ssh://locked"}
        return desk.jobd("list", env=env, status=3, start_new_session=True).stderr

    before = len(desk.logins())
    assert "Permission denied" in attempt()
    assert "BatchMode=yes" in (desk.root.parent / "logins.words").read_text()
    [note] = desk.root.glob(".local/state/jobd/refused-*")
    note.write_text(json.dumps(json.loads(note.read_text()) | {"count": 9}))
    assert str(note) in attempt()
    assert len(desk.logins()) == before + 1
    note.write_text(json.dumps(json.loads(note.read_text()) | {"at": 0}))
    attempt()
    assert len(desk.logins()) == before + 2


def test_a_command_in_a_job_does_not_go_to_another_login_host(desk, tmp_path):
    (tmp_path / "jobd").mkdir()
    (tmp_path / "jobd/daemon.lock").write_text('{"host": "locked", "pid": 1}')
    env = desk.env | {"JOBD_SOCKET": "", "XDG_STATE_HOME": str(tmp_path)}
    before = len(desk.logins())
    assert "host locked" in desk.jobd("list", env=env | {"JOBD_TOKEN": "1-a"}, status=3).stderr
    assert len(desk.logins()) == before
    assert "Permission denied" in desk.jobd("list", env=env, status=3).stderr


@pytest.mark.parametrize(
    ("said", "is_refused"),
    [
        ("ssh: connect to host far port 22: Connection refused", False),
        ("kex_exchange_identification: read: Connection reset by peer\nConnection closed", False),
        ("Your account has expired\nConnection closed by 127.0.0.1 port 22", True),
        ("jump: Permission denied (publickey).\nkex_exchange_identification: closed", True),
        ("", True),
    ],
)
def test_only_a_network_error_is_no_refusal(said, is_refused):
    assert is_refusal(said) == is_refused


def test_a_sweep_takes_no_variable_from_this_machine(desk):
    words = ("--dry-run", "--each", "-", "echo", "{line}", "{env:SECRET}")
    assert "--env SECRET=" in desk.jobd("submit", *words, input="a\n", status=2).stderr
    assert "given" in desk.jobd("submit", "--env", "SECRET=given", *words, input="a\n").stdout


def test_nor_does_one_for_a_remote_backend(monkeypatch, tmp_path):
    monkeypatch.setattr(sweep.outlook, "is_far", lambda: False)
    monkeypatch.setattr(sweep.outlook, "is_remote", lambda backend: backend == "hpc")
    monkeypatch.setenv("SECRET", "mine")
    (table := tmp_path / "rows.txt").write_text("a\n")
    given = {"command": ["echo", "{line}", "{env:SECRET}"]}
    assert next(sweep.read(str(table), given)[1])[1]["command"] == ["echo", "a", "mine"]
    with pytest.raises(Failure, match="--env SECRET="):
        sweep.read(str(table), given | {"backend": "hpc"})


def test_an_input_that_is_to_come_is_not_taken_for_the_daemons(desk):
    words = ("submit", "--after", "1", "--input", "later", "true")
    assert "no such file on this machine" in desk.jobd(*words, status=2).stderr


def test_an_option_cannot_pass_for_a_host():
    with pytest.raises(jobd.JobdError, match="not of the form"):
        jobd.Client("ssh://-V")


def test_python_clients_share_one_login(desk):
    program = """
import jobd
job = jobd.Client().submit(jobd.Spec(command=("cat", "note"), inputs=("note",)))
job.wait()
with jobd.Executor() as pool:
    future = pool.submit(len, bytes(12 << 20))
    print(job.logs().decode(), future.exception() or jobd.Executor().future(future.job.id).result())
"""
    (desk.root / "note").write_text("hello")
    before, python = len(desk.logins()), Daemon(desk.root)
    python.env, python.program = desk.env, [sys.executable, "-c", WITHOUT_LINUX + program]
    assert python.jobd().stdout == f"hello {12 << 20}\n"
    assert len(desk.logins()) == before + 1


def test_tasks_share_one_login(desk, monkeypatch):
    async def both():
        client = jobd.AsyncClient("ssh://login")
        job = await client.submit(jobd.Spec(command=("true",), hold=True))
        return await asyncio.gather(job.wait(), job.cancel())

    monkeypatch.setenv("PATH", desk.env["PATH"])
    before = len(desk.logins())
    assert [view.state for view in asyncio.run(both())] == ["cancelled"] * 2
    assert len(desk.logins()) == before + 1


def upload(daemon, text, sent=None, path="f"):
    line = f"file {hashlib.sha256(text).hexdigest()} {path}\0"
    name, sent = hashlib.sha256(line.encode()).hexdigest(), sent or text
    head = json.dumps({"pieces": [{"upload": name, "path": path, "length": len(sent)}]})
    for step, body in ("write", head.encode() + b"\n" + sent), ("finish", {"ids": [name]}):
        status, reply = daemon.request("POST", f"/v1/uploads/{step}", body)
        if status != 200:
            raise ApiError(status, json.loads(reply)["error"])
    return Path(daemon.api("POST", "/v1/uploads", {"ids": [name]})[0]["path"], path)


def test_bad_uploads_are_refused(shared):
    with pytest.raises(ApiError, match="does not match"):
        upload(shared, b"mine", sent=b"other, and longer")
    with pytest.raises(ApiError, match="not a plain path"):
        upload(shared, b"mine", path="../f")
    path = upload(shared, b"mine")
    with pytest.raises(ApiError, match="private"):
        shared.submit("true", inputs=[str(path).replace(f"uploads/{os.geteuid()}", "uploads/77")])
    with pytest.raises(ApiError, match="not finished"):
        shared.submit("true", inputs=[f"{path.parent.parent}/{'0' * 64}/f"])


def test_only_the_daemons_own_folder_holds_uploads(shared, tmp_path):
    path = upload(shared, b"meant")
    name, owner = path.parent.name, path.parents[1]
    above = [*map(str, path.parents[1:5])]
    for wide in (*above, f"{owner}{{index}}/{name}", f"{owner.parent}/{{index}}/{name}/f"):
        with pytest.raises(ApiError, match="private"):
            shared.submit("true", inputs=[wide])
    (alike := tmp_path / f"uploads/42/{name}").mkdir(parents=True)
    (alike / "a.txt").touch()
    shared.jobd("run", "--scratch", "--input", alike / "a.txt", "cat", "a.txt")


@pytest.mark.parametrize("as_callers", [False, True])
def test_a_users_own_numbered_folder_in_jobs_dir_is_an_ordinary_input(
    shared, make_daemon, as_callers
):
    daemon = shared
    if as_callers:
        require("of other users")
        daemon = make_daemon(access={"users": ["*"], "run_as": "caller"}).start()
    (year := upload(daemon, b"meant").parents[4] / "2024").mkdir()
    (year / "a.txt").touch()
    daemon.jobd("run", "--scratch", "--input", year, "cat", "2024/a.txt")


def test_another_accounts_uploads_are_refused_at_submission(make_daemon):
    require("of other users")
    service = make_daemon(access={"users": ["*"], "run_as": "caller"}).start()
    path = upload(service, b"meant")
    root, name = path.parents[4], path.parent.name
    for theirs in (f"77/uploads/77/{name}/f", "77/uploads", "7{index}/uploads"):
        with pytest.raises(ApiError, match="private"):
            service.submit("true", inputs=[f"{root}/{theirs}"])
    (result := root / "77/work/0/1/result").parent.mkdir(parents=True)
    result.touch()
    assert service.ended(service.submit("true", inputs=[str(result)]))["state"] == "succeeded"


def test_a_link_does_not_lead_to_anothers_upload(shared, tmp_path):
    own = upload(shared, b"meant")
    (theirs := own.parents[2] / "78" / own.parent.name).mkdir(parents=True)
    (theirs / "f").write_text("private")
    for name, target in ("own", own.parent), ("theirs", theirs), ("all", own.parents[2]):
        (tmp_path / name).symlink_to(target)
    for path in ("theirs/f", "theirs", "all"):
        job = shared.submit("true", inputs=[f"{tmp_path}/{path}"])
        assert "private to whoever sent it" in shared.ended(job)["message"]
    job = shared.submit("true", inputs=[f"{tmp_path}/own/f"])
    assert shared.ended(job)["state"] == "succeeded"


def test_a_draft_cannot_grow_past_the_limit(shared, monkeypatch):
    def write(path):
        piece = Piece(upload="a" * 64, path=path, length=4)
        return uploads.write(layout, os.geteuid(), [piece], b"four")

    host = shared.api("GET", "/v1/host")
    layout = Layout(os.path.dirname(host["stamp_file"]), host["stamp"], os.geteuid())
    monkeypatch.setattr("jobd.wire.uploads.MAX_SIZE", 10)
    assert [write(path) for path in "aabb"] == [None] * 4
    assert "may hold" in write("c")
    assert sorted(os.listdir(layout.upload_draft(os.geteuid(), "a" * 64))) == ["a", "b"]


def test_an_upload_expires_unless_a_job_can_be_retried_with_it(make_daemon):
    daemon = make_daemon().start()
    named, unused, recent, half_gone = (upload(daemon, bytes([n])) for n in range(4))
    daemon.ended(daemon.submit("false", inputs=[str(named)]))
    daemon.stop()
    with closing(sqlite3.connect(daemon.root / "state/jobd.db")) as store, store:
        store.execute("UPDATE uploads SET used_at = 0 WHERE id != ?", [recent.parent.name])
        store.execute("UPDATE uploads SET doomed = 1 WHERE id = ?", [half_gone.parent.name])
    half_gone.unlink()
    daemon.start()
    until(lambda: len(daemon.sql("SELECT * FROM uploads")) == 2)
    assert set(unused.parent.parent.iterdir()) == {named.parent, recent.parent}
