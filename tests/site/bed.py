"""A site of several hosts on one machine. docs/testing.md has a map of it."""

import compileall
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import jobd
from tests.clusters.generations import CHOSEN, MACHINE_PATH
from tests.clusters.servers import require, wait_until
from tests.clusters.slurm import require_slurm
from tests.site import plan
from tests.site.daemon import SiteDaemon
from tests.site.host import Host
from tests.site.witness import Witness

_PROGRAMS = "mfsmaster mfschunkserver mfsmount sshd ssh ssh-keygen ip nsenter setpriv curl"


class Site:
    """A context manager.

    `cache` is for how many seconds hosts keep attributes, names, and the absence of names. With
    `locks` false, a lock holds only on the host that took it. The file server drops a silent host's
    locks after `lease` seconds, which cannot be under 60. `slurm` is laid over slurm.conf.
    """

    def __init__(self, cache=1, locks=True, lease=60, slurm=None):
        self.cache, self._locks, self._lease, self._slurm = cache, locks, lease, slurm or {}
        self._daemons = []

    def __enter__(self):
        require_slurm()
        require("site", plan.PYTHON, *_PROGRAMS.split())
        compileall.compile_dir(jobd.__path__[0], quiet=2)  # The hosts cannot write there.
        with ExitStack() as stack:
            self.directory = Path(tempfile.mkdtemp(prefix="jobd-site-", dir="/tmp"))
            self.cgroup = plan.FREEZER / self.directory.name
            self._switch = stack.enter_context(self._start_switch())
            self.switch(*(f"link add name {network} up type bridge" for network in plan.NETWORKS))
            plan.lay_out(self.directory, self._slurm, self._lease)
            self.hosts = {name: Host(self, name) for name in plan.HOSTS}
            self.store, self.login, self.login2, *self.nodes, self.desk = self.hosts.values()
            self.node1, self.node2, self.node3 = self.nodes
            stack.callback(self._check_daemons)
            stack.callback(_on_each, Host.power_off, self.hosts.values())
            self._boot()
            self._teardown = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._teardown.close()

    def __getitem__(self, name):
        return self.hosts[name]

    @property
    def backend(self):
        """A `[backends.NAME]` table for the site's Slurm, with short waits."""
        return {
            "driver": "slurm",
            "poll_interval": "1s",
            "min_poll_interval": "100ms",
            "command_timeout": "15s",
            "kill_grace": "1s",
            "settle": f"{self.cache + 1}s",
        }

    def daemon(self, user="ann", host="login", **settings):
        """That user's own daemon, not yet started. For root it is the department's service."""
        settings = {"backends": {"cluster": self.backend}, **settings}
        self._daemons.append(SiteDaemon(self[host], user, **settings))
        return self._daemons[-1]

    def path(self, path):
        """A path under /home as the file server has it, with no cache in between."""
        return self.store.path(path)

    def witness(self, job):
        """What the ranks of that job have noted, if it runs the program `witness`."""
        return Witness(self.directory / "notes", job)

    def slurm(self, *argv):
        """The output of one of Slurm's commands, which root runs on `login`."""
        return self.login.run(*argv).stdout

    def node_states(self):
        """Each node's state in `sinfo`, such as `idle`, `down*` or `drained`."""
        return dict(map(str.split, self.slurm("sinfo", "-ahN", "-o", "%N %T").splitlines()))

    def logs(self):
        """The end of every server's and daemon's log, for the report of a failure."""
        return {
            str(log.relative_to(self.directory)): log.read_text(errors="replace")[-3000:]
            for log in sorted(self.directory.glob("*/*.log"))
            if log.stat().st_size
        }

    def switch(self, *commands):
        """Runs `ip` commands where the bridges are."""
        subprocess.run(
            ["nsenter", f"--target={self._switch.pid}", "--net", "ip", "-batch", "-"],
            input="\n".join(commands) + "\n", text=True, env={"PATH": MACHINE_PATH}, check=True,
        )  # fmt: skip

    def start_services(self, host):
        """Returns once the host has its /home, and its daemons have been started."""
        if host is self.desk:
            return
        if host is self.store:
            host.serve("mfsmaster", "-f", "-a")
            self._await_port(host, "store", 9420)
            host.serve("mfschunkserver", "-f")
            self._mount_home(host, cache=0)
            return
        host.serve("munged", "--foreground", "--force", "--seed-file=/run/munge/seed")
        self._await_port(host, "store", 9421)
        self._mount_home(host, self.cache)
        self._await(host.path("/run/munge/munge.socket.2").exists, f"munged on {host}")
        if host in self.nodes:
            self._await_port(host, "login", 6817)
            host.serve(*CHOSEN.slurmd)
            return
        if host is self.login:
            host.serve(CHOSEN.daemon("slurmctld"), "-D")
        campus = f"{plan.address('desk', 'campus')}/32"
        host.sh(f"ip rule add pref 1 to {campus} ipproto tcp sport 22 lookup main")
        host.sh(f"ip rule add pref 2 to {campus} prohibit")  # Only sshd may answer the desk.
        host.serve("/usr/sbin/sshd", "-D", "-e")
        self._await_port(host, "localhost", 22)

    def _start_switch(self):
        script = Path(__file__).with_name("switch.sh")
        switch = subprocess.Popen(
            ["unshare", "--net", "bash", script, self.directory, self.cgroup],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE,
            env={"PATH": MACHINE_PATH}, cwd="/", start_new_session=True,
        )  # fmt: skip
        assert switch.stdout.readline() == b"ready\n", "cannot make a network namespace"
        return switch

    def _boot(self):
        _on_each(Host.boot, self.hosts.values())
        for user in plan.USERS:
            self.store.run("install", "-d", "-m", "700", "-o", user, "-g", user, f"/home/{user}")
        self._await(lambda: "chunk" in self._stored(), "the file server to take data")
        self._await(lambda: set(self.node_states().values()) == {"idle"}, "idle nodes")

    def _stored(self):
        return self.store.sh("echo >/home/.ready; mfsfileinfo /home/.ready; rm /home/.ready")

    def _mount_home(self, host, cache):
        options = ["nonempty", "mfsnice=0", "mfsallowoomkiller"]
        options += [
            f"mfs{kind}cacheto={cache}" for kind in ("attr", "entry", "direntry", "negentry")
        ]
        if not self._locks:
            options += ["mfsnobsdlocks", "mfsnoposixlocks"]
        host.serve("mfsmount", "-f", "-H", "store", "-o", ",".join(options), "/home")
        mounts = host.path("/proc/1/mounts")
        self._await(lambda: " /home fuse" in mounts.read_text(), f"/home on {host}")

    def _await_port(self, host, peer, port):
        knock = ("timeout", "1", "bash", "-c", f": </dev/tcp/{peer}/{port}")
        self._await(lambda: host.run(*knock, status=None).returncode == 0, f"{peer}:{port}")

    def _await(self, condition, what):
        try:
            wait_until(condition, what)
        except TimeoutError as error:
            for name, text in self.logs().items():
                error.add_note(f"--- {name}\n{text}")
            raise

    def _check_daemons(self):
        for daemon in self._daemons:
            daemon.close()


def _on_each(action, hosts):
    with ThreadPoolExecutor(len(hosts)) as pool:
        list(pool.map(action, hosts))
