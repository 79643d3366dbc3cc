"""Saves a site in this version's format, once for each new format, and never again.

unshare --user --map-root-user --uts sh -c 'hostname example && python -m tests.formats.make'
"""

import shutil
import tarfile
from pathlib import Path

from jobd.state.schema import migrations
from tests.harness import LOCAL, Daemon, until

ROOT = Path("/tmp/jobd-format")


def main():
    daemon = Daemon(ROOT, backends={"here": LOCAL}).start()
    submit = daemon.submit
    submit("echo out; echo kept >result", name="done", labels={"a": "b"}, key="k", memory="1G")
    submit('echo n=$JOBD_ATTEMPT >"$JOBD_ATTRS"; exit 3', retries=1, retry_delay="0s")
    daemon.all_ended()
    daemon.act(daemon.reach(submit("sleep 600"), state="running")["id"], "cancel")
    daemon.reach(3, workdir_state="removed")
    submit(
        script="#!/bin/sh\necho $JOBD_INDEX $GIVEN", env={"GIVEN": "é"}, array="7-8%1", hold=True
    )
    submit("until [ -e go ]; do sleep 0.05; done; exit 5")
    submit("echo after", after_any=6)
    workdir = Path(daemon.reach(6, state="running")["workdir"])
    hook = {"event": "submit", "source": "def hook(event):\n    event.spec['priority'] = 4\n"}
    daemon.api("POST", "/v1/hooks/raise/import", hook)
    daemon.api("POST", "/v1/backends/here/drain")
    daemon.stop()
    (workdir / "go").touch()
    until(lambda: list(ROOT.glob("jobs/*/jobs/0/6-*/.EXITED")))

    with tarfile.open(Path(__file__).with_name(f"{len(migrations())}.tar.gz"), "x:gz") as saved:
        for name in ("state/jobd.db", "jobs"):
            saved.add(ROOT / name, name)
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
