"""One host of a site: a set of namespaces that can be entered, cut off, crashed and booted."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import anyio

import jobd
from tests.clusters.generations import MACHINE_PATH
from tests.clusters.servers import Server, wait_until
from tests.site.plan import FREEZER, USERS, address, networks_of

_UNSHARE = "unshare --net --uts --ipc --mount --cgroup --pid --time --fork"


class Process(subprocess.Popen):
    """A command on a host. `pid` is that of nsenter, which waits for it but passes no signal on."""

    def send_signal(self, number):
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children")
        with suppress(FileNotFoundError, ProcessLookupError):
            wait_until(lambda: self.poll() is not None or children.read_text(), "nsenter to fork")
            if self.returncode is None:
                for child in children.read_text().split():
                    os.kill(int(child), number)
        if number in (signal.SIGCONT, signal.SIGKILL):  # nsenter stops when its child does.
            super().send_signal(signal.SIGCONT)


class Host:
    """It sees the machine's programs, and has its own /etc, /home, /run, /tmp and /var.

    Of those, /etc and /var outlive a crash.
    """

    def __init__(self, site, name):
        self.name = name
        self.folder = site.directory / name  # Its disk and its logs, on the machine.
        self.services = {}  # The processes of its daemons, by the program's name.
        self._site = site
        self._cgroup = site.cgroup / name
        self._init = None
        self._pid = None
        self._processes = []

    def __repr__(self):
        return self.name

    @property
    def up(self):
        return self._pid is not None

    def path(self, path):
        """That path as this host sees it. Under /home it hangs whenever the host would."""
        assert self.up, f"{self.name} is off"
        return Path(f"/proc/{self._pid}/root{path}")

    def spawn(self, *argv, user="root", env=None, cwd=None, **options):
        """Starts a command with a login's environment and `env`, in `cwd` or else at home."""
        assert self.up, f"{self.name} is off"
        home = "/root" if user == "root" else f"/home/{user}"
        login = {"PATH": MACHINE_PATH, "HOME": home, "USER": user, "LANG": "C.UTF-8"}
        words = [
            # A stopped nsenter would never reap its child, and so keep the host from dying.
            "setpriv", "--pdeathsig=CONT", "nsenter", f"--target={self._pid}", "--all",
            "setpriv", f"--reuid={user}", f"--regid={USERS.get(user, 0)}", "--init-groups",
            "env", "-i", f"--chdir={cwd or home}",
            *(f"{name}={value}" for name, value in (login | (env or {})).items()), *map(str, argv),
        ]  # fmt: skip
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"text": True, "start_new_session": True, **pipes, **options}
        process = Process(words, env={"PATH": MACHINE_PATH}, cwd="/", **options)
        self._processes = [each for each in self._processes if each.poll() is None] + [process]
        return process

    def run(self, *argv, status=0, input=None, timeout=120, **options):  # noqa: A002
        """Runs a command to its end. `status` is the exit status to insist on, or None for any."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        process = self.spawn(*argv, **options)
        # One that times out may hang in the file system, beyond any signal. It ends with the host.
        stdout, stderr = process.communicate(input, timeout)
        assert status in (None, process.returncode), (argv, process.returncode, stdout, stderr)
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def sh(self, script, **options):
        """The output of a line of shell."""
        return self.run("sh", "-ec", script, **options).stdout

    def serve(self, *argv):
        """Starts a daemon that stays in the foreground."""
        name = Path(argv[0]).name
        # Slurm makes its jobs' cgroups under the host's, which the host sees as the root.
        join = f'[ ! -d {FREEZER} ] || echo $$ >{FREEZER}/cgroup.procs; exec "$@"'
        with (self.folder / f"{name}.log").open("a") as log:
            self.services[name] = self.spawn("sh", "-c", join, "sh", *argv, stdout=log, stderr=log)

    def cut(self, *networks):
        """Drops its packets on those networks, or on all. Neither it nor any peer is told."""
        self._site.switch(*(f"link set dev {port} nomaster" for port in self._ports(networks)))

    def heal(self, *networks):
        ports = self._ports(networks)
        self._site.switch(*(f"link set dev {port} master {net}" for port, net in ports.items()))

    def crash(self):
        """Pulls its plug: no process cleans up, and no peer is told."""
        if self.up:
            self._site.switch(*(f"link del dev {port}" for port in self._ports()))
        self.power_off()

    def boot(self, clock=0):
        """Starts it with its wall clock that many seconds ahead. Munge allows up to 300."""
        self.power_on(clock)
        self._site.start_services(self)

    def power_on(self, clock=0):
        assert not self.up, f"{self.name} is already on"
        self._set_clock(clock)
        (pid := self.folder / "pid").write_text("")
        # Slurm notices a reboot by the uptime, which therefore starts again.
        uptime = Path("/proc/uptime").read_text().partition(".")[0]
        argv = [
            *_UNSHARE.split(), f"--boottime=-{uptime}", "bash", Path(__file__).with_name("init.sh"),
            self._site.directory, self.name, jobd.__path__[0], Path(anyio.__file__).parents[1],
        ]  # fmt: skip
        if FREEZER.exists():
            self._cgroup.mkdir(parents=True, exist_ok=True)
            argv = ["sh", "-ec", 'echo $$ >"$0/cgroup.procs"; exec "$@"', self._cgroup, *argv]
        self._init = Server(list(map(str, argv)), {"PATH": MACHINE_PATH}, self.folder / "init.log")
        self._init.start(pid.read_text)
        self._pid = int(pid.read_text())
        self._plug_in()

    def power_off(self):
        if self._init is None:
            return
        if self.up:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)  # The kernel then kills the host's others.
        for state in self._cgroup.rglob("freezer.state"):  # A frozen job would not die.
            with suppress(OSError):
                state.write_text("THAWED")
        for process in self._processes:
            process.kill()
        self._init.close()
        for process in self._processes:
            process.wait()
        self._init, self._pid, self._processes, self.services = None, None, [], {}

    def _ports(self, networks=()):
        """The switch's ends of its cables, with the network of each."""
        own = networks_of(self.name)
        assert set(networks) <= set(own), f"{self.name} is only on {own}"
        return {f"{self.name}-{network}": network for network in networks or own}

    def _plug_in(self):
        cables, setup = [], ["link set dev lo up"]
        for port, network in self._ports().items():
            ip = address(self.name, network)
            # With the same hardware address after a boot, its peers' ARP caches stay right.
            mac = ":".join(f"{int(part):02x}" for part in ["2", "0", *ip.split(".")])
            peer = f"peer name {network} address {mac} netns {self._pid}"
            cables.append(f"link add name {port} master {network} up type veth {peer}")
            setup += [f"address add {ip}/24 dev {network}", f"link set dev {network} up"]
        self._site.switch(*cables)
        self.run("ip", "-batch", "-", input="\n".join(setup) + "\n")

    def _set_clock(self, seconds):
        """The kernel has one wall clock for all namespaces, so a library has to bend it."""
        preload = self.folder / "etc/ld.so.preload"
        preload.unlink(missing_ok=True)
        if seconds:
            [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
            preload.write_text(f"{library}\n")
            (self.folder / "etc/faketimerc").write_text(f"{seconds:+}\n")
