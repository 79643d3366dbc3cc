"""Real accounts, and a daemon as each of them sees it."""

import copy
import json
import os
import pwd
import secrets
import shutil
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import jobd
from tests.clusters.servers import SYSTEM_PATH, require
from tests.harness import until

GATE = 'until [ -e "$JOBD_WORKDIR/go" ]; do sleep 0.05; done'
EVERYTHING = {"select": {"ids": f"1-{2**40}"}}


def _system(*argv):
    subprocess.run(argv, check=True, env={"PATH": SYSTEM_PATH})


def unused_id():
    """Far from real accounts, and at random, so that parallel runs never share one."""
    return 1_000_000 + secrets.randbelow(500_000_000)


@contextmanager
def group():
    name = f"jobd-{secrets.token_hex(4)}"
    _system("groupadd", "--gid", str(unused_id()), name)
    try:
        yield name
    finally:
        _system("groupdel", name)


@contextmanager
def account(primary, *others):
    name, uid = f"jobd-{secrets.token_hex(4)}", unused_id()
    options = ["--no-log-init", "--no-create-home", "--home-dir=/"]
    groups = [f"--gid={primary}", f"--groups={','.join((primary, *others))}"]
    _system(
        "useradd", "--system", *options, *groups, f"--uid={uid}", f"--key=SYS_UID_MAX={uid}", name
    )
    try:
        yield pwd.getpwnam(name)
    finally:
        _system("userdel", "--force", name)


def becoming(user):
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": [], "cwd": "/"}


def curl(daemon, method, path):
    return ["curl", "-qsS", "--noproxy", "*", "--unix-socket", daemon.socket, "-X", method,
            "-w", "%{http_code}", f"http://jobd{path}"]  # fmt: skip


def seen_by(user, daemon, **identity):
    """The same daemon, with every request made by a process of that user."""

    def request(method, path, body=None):
        argv = curl(daemon, method, path) + ["--data-binary", "@-"] * (body is not None)
        data = json.dumps(body).encode()
        done = subprocess.run(argv, input=data, capture_output=True, **becoming(user) | identity)
        if done.returncode:
            raise ConnectionError(done.stderr.decode())
        return int(done.stdout[-3:]), done.stdout[:-3]

    view = copy.copy(daemon)
    view.request, view.name, view.uid = request, user.pw_name, user.pw_uid
    return view


def install_for_everyone(folder):
    """jobd and what it needs, since the checkout may be closed to other users."""
    shutil.copytree(jobd.__path__[0], folder / "jobd")
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    wanted, copied = project["project"]["dependencies"], set()
    while wanted:
        need = Requirement(wanted.pop())
        if need.name not in copied and (not need.marker or need.marker.evaluate({"extra": ""})):
            copied.add(need.name)
            wanted += metadata.requires(need.name) or ()
            for file in metadata.files(need.name):
                if ".." not in file.parts and file.locate().exists():
                    (folder / file).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(file.locate(), folder / file)


def owned_by(user, daemon):
    """Makes the daemon and its command line run as that user."""
    python = "/usr/bin/python{}.{}".format(*sys.version_info)
    require("of an unprivileged daemon", python, "setpriv")
    install_for_everyone(daemon.root / "lib")
    os.chown(daemon.root, user.pw_uid, user.pw_gid)
    become = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--init-groups"]
    daemon.program = [*become, python, "-P", "-m", "jobd"]
    daemon.env["PYTHONPATH"] = str(daemon.root / "lib")
    return daemon


def audit(daemon):
    return [event["management"] for event in daemon.api("GET", "/v1/audit")["events"]]


def changes(event):
    """Each attribute's old and new value."""
    return {
        ".".join(filter(None, (each["name"], each["resource"]))): (each["old_value"], each["value"])
        for each in event["attribs"]
    }


def reload(daemon, **settings):
    daemon.settings |= settings
    daemon.write_config()
    return daemon.api("POST", "/v1/reload")


def hook(daemon, name, event, body, **options):
    source = f"import json, os, time\nfrom jobd.hooks import *\ndef hook(event):\n    {body}\n"
    request = {"event": event, "source": source, **options}
    return daemon.api("POST", f"/v1/hooks/{name}/import", request)


class Notebook:
    """What hooks have written down."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def note(self, expression):
        return f"open({str(self.path)!r}, 'a').write(json.dumps({expression}) + '\\n')"

    def read(self, at_least=0):
        until(lambda: self.path.read_text().count("\n") >= at_least, what=self.path.read_text)
        return [json.loads(line) for line in self.path.read_text().split("\n")[:-1]]
