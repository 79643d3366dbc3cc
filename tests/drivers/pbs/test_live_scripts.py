"""One script goes both ways, through qsub and through jobd, on the PBS that is on PATH."""

import os
import pwd
import re
import stat
import subprocess
from pathlib import Path

import pytest

from tests.clusters.pbs import PROJECT
from tests.harness import until

ACCOUNT = pwd.getpwuid(os.geteuid())
# These differ between any two jobs, or are the shell's own.
_OWN = "JOBD_.*|PBS_(JOBID|JOBCOOKIE|NODEFILE|ARRAY_ID)|TMPDIR|SHLVL|OLDPWD|_"
SHOW = f"pwd; umask; id -gn; env | grep -vE '^({_OWN})=' | sort; echo oops >&2\n"
CALLER = {"LOGIN_ONLY": "leaked", "BOTH": "caller's", "OMP_NUM_THREADS": "7", "TZ": "UTC"}
SCRIPTS = {
    "plain": f"#!/bin/sh\n#PBS -l walltime=5:00\n{SHOW}",
    "exports": f"#!/bin/bash\n#PBS -V -v BOTH=listed,NEW=1 -N all -A physics\n{SHOW}",
    "listed": (
        "#PBS -v FIRST=1\n"
        "#PBS -v LOGIN_ONLY,A=\"'x,y'\",OMP_NUM_THREADS=3,PBS_O_HOME=/ -W umask=027\n" + SHOW
    ),
    "repeats": (
        ": no command\n  #PBS -N one -l ncpus=2\n#PBS-N two -l ncpus=3 -j oe -z -C X\n" + SHOW
    ),
    "array": f"#!/bin/sh\n#PBS -J 2-6:2%1 -N sweep -o out.^array_index^ -e folder\n{SHOW}",
    "joined": f"#!/bin/sh\n#PBS -j eo -e folder -o unused\n{SHOW}",
    "late-folder": "#!/bin/sh\n#PBS -o new/out -e /dev/null\nmkdir -p $PBS_O_WORKDIR/new; echo a\n",
    "replaced": "#!/bin/sh\n#PBS -o old -j oe\necho today\n",
    "direct": "#!/bin/sh\n#PBS -o old -j oe -k oed\necho today\n",
    "folders": "#!/bin/sh\n#PBS -o folder/ -e folder\necho out; echo err >&2\n",
    "functions": "#!/bin/bash\n#PBS -S /bin/bash\ndeclare -F; echo $SHELL\n",
    "sandbox": '#!/bin/sh\n#PBS -W sandbox=PRIVATE\n[ $PWD = $PBS_JOBDIR ] && echo ${PWD%/*}\n',
}  # fmt: skip


@pytest.fixture
def site(pbs, make_daemon):
    daemon = make_daemon(backends={"cluster": pbs.backend})
    daemon.env |= {"HOME": ACCOUNT.pw_dir, "SHELL": ACCOUNT.pw_shell} | pbs.backend["env"]
    return daemon.start()


def folder_with(path, script):
    (path / "folder").mkdir(parents=True)
    (path / "old").write_text("yesterday\n")
    (path / "old").chmod(0o600)
    (path / "job.sh").write_text(script)
    return path


def left_in(folder):
    """Each file's mode and lines, less the job's number and the folder's name."""
    return {
        re.sub(r"(?<=\.[oe])[0-9]+|(?<=folder/)[0-9]+", "ID", str(path.relative_to(folder))): (
            stat.filemode(path.stat().st_mode),
            path.read_text().replace(str(folder), "WAY").splitlines(),
        )
        for path in folder.rglob("*")
        if path.is_file()
    }


def drained(pbs):
    until(lambda: not pbs.run("qselect", "-P", PROJECT), timeout=180)


def both_ways(site, pbs, scripts):
    env = site.env | CALLER
    for name, script in scripts.items():
        theirs, ours = (folder_with(site.root / way / name, script) for way in ("qsub", "jobd"))
        qsub = [f"{pbs.backend['bin_dir']}/qsub", "-f", "-P", PROJECT, "job.sh"]
        subprocess.run(qsub, cwd=theirs, env=env, check=True)
        site.jobd("submit", "--script", "job.sh", cwd=ours, env=env)
    assert {job["state"] for job in site.all_ended()} == {"succeeded"}
    drained(pbs)
    assert left_in(site.root / "jobd") == left_in(site.root / "qsub")


def test_scripts_leave_the_same_files(site, pbs):
    both_ways(site, pbs, SCRIPTS)


def test_the_servers_default_arguments_count(pbs, request):
    pbs.configure("default_qsub_arguments", "'-V -j oe -W umask=022'")
    both_ways(request.getfixturevalue("site"), pbs, {"plain": SCRIPTS["plain"]})


def test_kept_output_is_in_the_home_directory_and_jobd_logs_reads_it(site):
    job = site.submit(script=f"#PBS -k oe -j oe -N {PROJECT}\necho kept\n", cwd=str(site.root))
    number = site.ended(job)["native_id"].partition(".")[0]
    kept = Path(ACCOUNT.pw_dir, f"{PROJECT}.o{number}")
    seen = kept.read_text(), site.logs(job)
    kept.unlink()
    assert seen == ("kept\n", "kept\n")


def test_a_throttled_array_has_one_id_and_its_own_indices(site):
    script = "#PBS -J 3-6%2\necho $PBS_ARRAY_ID $PBS_JOBID\n"
    jobs = site.submit(script=script, cwd=str(site.root))
    array = site.all_ended()[0]["native_id"].replace("[3]", "[]")
    expected = [[array, array.replace("[]", f"[{index}]")] for index in range(3, 7)]
    assert [site.logs(job).split() for job in jobs] == expected


def test_a_job_that_deletes_its_own_id_takes_no_other_with_it(site, pbs):
    gate = site.root / "gate"
    waiting = {"command": ["sh", "-c", f"until [ -e {gate} ]; do sleep 0.1; done"]}
    leaving = {"command": ["sh", "-c", f"{pbs.backend['bin_dir']}/qdel $PBS_JOBID; sleep 600"]}
    site.api("POST", "/v1/batches", {"jobs": [waiting, waiting, leaving]})
    *others, last = (job["id"] for job in site.jobs())
    assert "[2]" in site.ended(last)["native_id"]
    gate.touch()
    assert [site.ended(job)["state"] for job in others] == ["succeeded"] * 2


def test_what_a_job_submits_outlives_it(site, pbs):
    here = site.root
    (here / "next.sh").write_text(
        f"touch {here}/began; until [ -e {here}/gate ]; do sleep 0.1; done; touch {here}/ended\n"
    )
    script = f"""#PBS -N first
{pbs.backend["bin_dir"]}/qsub -V -S $SHELL -P {PROJECT} -o /dev/null -e /dev/null {here}/next.sh
until [ -e {here}/began ]; do sleep 0.1; done
"""
    assert site.ended(site.submit(script=script, cwd=str(here)))["state"] == "succeeded"
    (here / "gate").touch()
    until((here / "ended").exists)


def test_the_queue_shows_the_name_and_each_job_with_mail_is_its_own(site, pbs):
    spec = {"command": ["true"], "native": ["-h -m e"]}
    site.api("POST", "/v1/batches", {"jobs": [{"name": "a b"}, {"name": "c"}], "defaults": spec})
    ids = [site.reach(job["id"], state="blocked")["native_id"] for job in site.jobs()]
    assert [pbs.run("qselect", "-P", PROJECT, "-N", name).strip() for name in ("a_b", "c")] == ids
    assert "[" not in "".join(ids)


def test_tasks_fill_the_node_file(site):
    job = site.submit("wc -l <$PBS_NODEFILE", tasks=2)
    assert (site.ended(job)["state"], site.logs(job)) == ("succeeded", "2\n")


def test_a_group_reaches_the_job(site):
    if not (others := set(os.getgroups()) - {os.getegid()}):
        pytest.skip("this user has only one group")
    job = site.submit("id -g", group=min(others))
    assert (site.ended(job)["state"], site.logs(job)) == ("succeeded", f"{min(others)}\n")


@pytest.mark.skipif(os.geteuid() == 0, reason="PBS does not watch root's processes")
def test_the_nodes_line_about_the_limit_is_in_the_error_file(site, pbs):
    if pbs.setting("job_history_enable") != "True":
        pytest.skip("without a history, jobd enforces the limit itself")
    job = site.submit(script="#PBS -l walltime=2 -e err\nsleep 600\n", cwd=str(site.root))
    until(lambda: site.show(job)["state"] == "failed", timeout=180)
    assert site.show(job)["reason"] == "time-limit"
    assert "=>> PBS: job killed: walltime" in (site.root / "err").read_text()


def test_a_script_that_reruns_itself_gets_a_new_attempt(site, pbs):
    if ACCOUNT.pw_name not in ("root", *re.findall(r"(\w+)@", pbs.setting("operators") or "")):
        pytest.skip("qrerun is for the server's operators")
    script = f"""#PBS -j oe -o log
if mkdir half 2>/dev/null; then
    echo half done; {pbs.backend["bin_dir"]}/qrerun $PBS_JOBID; sleep 600
fi
echo all done
"""
    view = site.ended(site.submit(script=script, cwd=str(site.root)))
    assert (view["state"], view["attempt"]) == ("succeeded", 2)
    assert re.findall(r"\w+ done", (site.root / "log").read_text()) == ["half done", "all done"]
