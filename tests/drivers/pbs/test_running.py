"""What jobs see under a daemon, with each system's stand-in."""

from tests.drivers.pbs.standin import SERVER
from tests.drivers.pbs.test_conformance import TestPbs as Pbs
from tests.drivers.simulated import daemon_for
from tests.drivers.torque.test_conformance import TestTorque as Torque

Pbs, Torque = Pbs(), Torque()  # As instances, pytest does not collect them again.
SHOW = 'echo "$PBS_JOBNAME ${LOGIN_ONLY-unset} ${OMP_NUM_THREADS-unset} $PBS_O_PATH $(umask)"\n'
CALLER = {"PATH": "/usr/bin:/bin", "LOGIN_ONLY": "leaked", "OMP_NUM_THREADS": "7"}


def submit(daemon, script, **spec):
    """Its shell skips the login, since the profile of whoever runs the tests may do anything."""
    shell = daemon.root / "sh"
    if not shell.exists():
        shell.write_text('#!/bin/sh\n[ "$1" != -l ] || shift\nexec /bin/sh "$@"\n')
        shell.chmod(0o755)
    script = f"#PBS -S {shell}\n{script}"
    return daemon.submit(script=script, cwd=str(daemon.root), base_env=CALLER, **spec)


def number(job):
    return job["native_id"].partition(".")[0].partition("[")[0]


def lines_of_qsub(cluster):
    return [" ".join(call.arguments) for call in cluster.calls() if call.command == "qsub"]


def test_pbs(tmp_path, make_daemon):
    with daemon_for(Pbs, tmp_path, make_daemon) as (daemon, cluster):
        with cluster.queue() as queue:
            queue.extra["warning"] = "the project\nis nearly spent\n"
        lone = submit(daemon, f"#PBS -m ej\n{SHOW}", name="a b/c")
        array = submit(daemon, f"#PBS -N sweep -V -J 3-7:2%2\n{SHOW}")
        own_prefix = {"PBS_DPREFIX": "#MY", "PBS_SHELL": str(daemon.root / "sh")}
        daemon.submit(script="#MY -N mine\n", base_env=CALLER | own_prefix)
        commands = [{"name": name, "command": ["printenv", "PBS_JOBNAME"]} for name in "pqrs"]
        for spec in commands[2:]:
            spec["native"] = ["-m e"]
        daemon.api("POST", "/v1/batches", {"jobs": commands})
        jobs = {job["id"]: job for job in daemon.all_ended()}
        lines = {line.split()[3]: line for line in lines_of_qsub(cluster)}

        assert sorted(lines) == ["a_b_c", "mine", "p+1", "r", "s", "sweep"]
        assert [daemon.logs(job) for job in list(jobs)[-4:]] == ["p\n", "q\n", "r\n", "s\n"]
        assert lines["a_b_c"].endswith("-r n -m e")
        assert lines["sweep"].endswith("-J 3-7:2 -W max_run_subjobs=2")
        output = daemon.root / f"a_b_c.o{number(jobs[lone])}"
        assert output.read_text() == daemon.logs(lone) == "a b_c unset unset /usr/bin:/bin 0077\n"
        assert any("the project is nearly spent" in str(each) for each in daemon.history(lone))
        whole = number(jobs[array[0]])
        for job, index in zip(array, (3, 5, 7), strict=True):
            assert jobs[job]["native_id"] == f"{whole}[{index}].{SERVER}"
            seen = (daemon.root / f"sweep.o{whole}.{index}").read_text()
            assert seen == "sweep leaked unset /usr/bin:/bin 0077\n"


def test_torque(tmp_path, make_daemon):
    with daemon_for(Torque, tmp_path, make_daemon) as (daemon, cluster):
        submit(daemon, f"#PBS -N sweep -V -t 4,9 -j oe\n{SHOW}")
        for job in daemon.all_ended():
            seen = (daemon.root / f"sweep.o{number(job)}-{job['index']}").read_text()
            assert seen == f"sweep-{job['index']} leaked 7 /usr/bin:/bin 0077\n"
        assert [line.split()[3] for line in lines_of_qsub(cluster)] == ["sweep"] * 2
