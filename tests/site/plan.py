"""What a site consists of: its hosts, networks and users, and the files on each host's disk."""

import os
import subprocess
import sys
from pathlib import Path

from tests.clusters.generations import CHOSEN

LOGINS = ("login", "login2")  # The first also runs Slurm's controller.
NODES = ("node1", "node2", "node3")
HOSTS = ("store", *LOGINS, *NODES, "desk")
NETWORKS = ("slurm", "fs", "campus")
USERS = {"ann": 61001, "bob": 61002}  # Both are in the group `research`.
CPUS = 8
FREEZER = Path("/sys/fs/cgroup/freezer")
# Users cannot always run the tests' own interpreter. Compiled dependencies need the same version.
PYTHON = "/usr/bin/python{}.{}".format(*sys.version_info)

_SLURM = {
    "ClusterName": "site",
    "SlurmctldHost": "login",
    "SlurmUser": "root",
    "StateSaveLocation": "/var/spool/slurmctld",
    "SlurmdSpoolDir": "/var/spool/slurmd",
    "SlurmdLogFile": "/var/log/slurmd.log",
    "MailProg": "/bin/true",
    "MpiDefault": "none",
    # Tracking by cgroup is what sites do, but in its second version Slurm needs systemd for it.
    "ProctrackType": "proctrack/cgroup" if FREEZER.exists() else "proctrack/linuxproc",
    "TaskPlugin": "task/none",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CPU",
    "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
    "SlurmdParameters": "config_overrides",  # A node claims more than the machine has.
    "SlurmdTimeout": 15,
    "MessageTimeout": 5,
    "KillWait": 5,
    "ReturnToService": 2,
    "NodeName": f"{','.join(NODES)} CPUs={CPUS} RealMemory={CPUS * 1024}",
    "PartitionName": "batch Nodes=ALL Default=YES MaxTime=INFINITE",
}
_MOOSEFS = {
    "WORKING_USER": "root",
    "WORKING_GROUP": "root",
    "DATA_PATH": "/var/lib/mfs",
    "NICE_LEVEL": 0,
    "DISABLE_OOM_KILLER": 0,
    "MASTER_HOST": "store",
    "MASTER_RECONNECTION_DELAY": 1,
}
_SSHD = """HostKey /etc/ssh/site_key
AuthorizedKeysFile /etc/ssh/keys/%u
AuthenticationMethods publickey
PermitRootLogin no
Subsystem sftp internal-sftp
"""


def networks_of(host):
    if host in LOGINS:
        return NETWORKS
    return {"store": ("fs",), "desk": ("campus",)}.get(host, ("slurm", "fs"))


def address(host, network):
    return f"10.77.{NETWORKS.index(network) + 1}.{HOSTS.index(host) + 1}"


def lay_out(directory, slurm, lease):
    """Writes every host's disk, and what all hosts mount, under `directory`."""
    (directory / "notes").mkdir()
    (directory / "notes").chmod(0o1777)
    _install_software(directory / "software")
    keys = {name: _key_pair(directory / f"{name}.key") for name in ("site", *USERS)}
    cluster = _cluster_files(slurm)
    for host in HOSTS:
        disk = directory / host
        for folder in ("overlay", "home", "var/log", "var/lib/mfs", "var/spool", "var/tmp"):
            (disk / folder).mkdir(parents=True)
        (disk / "var/tmp").chmod(0o1777)
        (disk / "var/run").symlink_to("/run")
        _write(disk, _common_files(host, keys))
        if host == "store":
            _write(disk, _store_files(lease))
        elif host != "desk":
            _write(disk, cluster)
        if host in LOGINS:
            _write(disk, {f"etc/ssh/keys/{user}": keys[user][1] for user in USERS})
            _write(disk, {"etc/ssh/sshd_config": _SSHD})
            _write(disk, {"etc/ssh/site_key": keys["site"][0]}, 0o600)
    for user, uid in USERS.items():
        home = directory / "desk/home" / user
        _write(home, {".ssh/id_ed25519": keys[user][0]}, 0o600)
        for path in (home, *home.rglob("*")):
            os.chown(path, uid, uid)


def _install_software(folder):
    """The hosts' /usr/local. init.sh mounts jobd and its dependencies on the two empty folders."""
    packages = f"lib/{Path(PYTHON).name}/dist-packages"
    for empty in (f"{packages}/jobd", "lib/dependencies"):
        (folder / empty).mkdir(parents=True)
    _write(folder, {f"{packages}/dependencies.pth": "/usr/local/lib/dependencies\n"})
    programs = {
        "bin/jobd": f'#!/bin/sh\nexec {PYTHON} -P -m jobd "$@"\n',
        "bin/witness": f"#!{PYTHON} -IS\n{Path(__file__).with_name('witness_job.py').read_text()}",
    }
    _write(folder, programs, 0o755)
    for command in CHOSEN.prefix.glob("usr/bin/*") if CHOSEN.prefix else ():
        (folder / "bin" / command.name).symlink_to(command)


def _common_files(host, keys):
    if host == "desk":
        known = {name: address(name, "campus") for name in (*LOGINS, "desk")}
    else:
        known = {name: address(name, "slurm") for name in (*LOGINS, *NODES)}
        known["store"] = address("store", "fs")
    accounts = [f"{name}:*:{uid}:{uid}::/home/{name}:/bin/bash\n" for name, uid in USERS.items()]
    groups = [f"{name}:x:{uid}:\n" for name, uid in USERS.items()]
    groups.append(f"research:x:61000:{','.join(USERS)}\n")
    return {
        "etc/hosts": "127.0.0.1 localhost\n" + "".join(f"{known[name]} {name}\n" for name in known),
        "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        "etc/passwd": Path("/etc/passwd").read_text() + "".join(accounts),
        "etc/group": Path("/etc/group").read_text() + "".join(groups),
        "etc/ssh/ssh_known_hosts": f"{','.join(LOGINS)} {keys['site'][1]}",
    }


def _store_files(lease):
    settings = _lines(_MOOSEFS | {"SESSION_SUSTAIN_TIME": lease})
    return {
        "etc/mfs/mfsmaster.cfg": settings,
        "etc/mfs/mfschunkserver.cfg": settings,
        "etc/mfs/mfsexports.cfg": "* / rw,alldirs,admin,maproot=0:0\n",
        "etc/mfs/mfshdd.cfg": "/var/spool\n",
        "var/lib/mfs/metadata.mfs": "MFSM NEW",
    }


def _cluster_files(slurm):
    without_cgroups = "CgroupPlugin=disabled\n" if CHOSEN.prefix else ""
    return {
        "etc/munge/munge.key": os.urandom(64).hex(),
        "etc/slurm/slurm.conf": _lines(_SLURM | CHOSEN.settings | slurm),
        "etc/slurm/cgroup.conf": "CgroupPlugin=cgroup/v1\n"
        if FREEZER.exists()
        else without_cgroups,
    }


def _key_pair(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.read_text(), Path(f"{path}.pub").read_text()


def _lines(settings):
    """A list gives a line for each of its values."""
    lists = {key: value if isinstance(value, list) else [value] for key, value in settings.items()}
    return "".join(f"{key}={value}\n" for key, values in lists.items() for value in values)


def _write(folder, files, mode=0o644):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(mode)
