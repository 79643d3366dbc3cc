"""Each recipe is typed as it stands on its page, and does what it is for."""

import json
import os
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.clusters.servers import need
from tests.clusters.slurm import Slurm
from tests.containers.conftest import PATH as WITH_APPTAINER
from tests.harness import alive, until
from tests.manual.pages import PAGES, ROOT, blocks
from tests.manual.terminal import PIPES, SHELL, Terminal
from tests.upgrade.release import FORMAT, build_wheel, install

TOOLS = "/opt/jobd-recipes"
# A job that waits for the test, in place of one that takes a long time.
GATE = "until [ -e ~/go ]; do sleep 0.1; done"


def recipe(name):
    return f"docs/recipes/{name}.md"


def jobs(reader, filters=""):
    return json.loads(reader.type(f"jobd list --all --json {filters} 2>/dev/null"))


def test_every_recipe_has_a_test():
    names = [Path(page).stem for page in PAGES if page.startswith("docs/recipes/")]
    assert names
    assert [name for name in names if f'recipe("{name}")' not in Path(__file__).read_text()] == []


def test_a_sample_sheet(reader):
    reader.type(f"cd {ROOT}")
    reader.follow(recipe("sample-sheet"))
    ran = [job["labels"].get("sample") for job in jobs(reader)]
    assert ran == ["S1", "S2", "S3", "S4", "S3", "S5", None]


def test_from_a_workstation_after_the_readme(site):
    """A newcomer's whole way: the first screen on her own machine, and then the cluster."""
    reader = Terminal(site.desk.spawn(*SHELL, user="ann", **PIPES))
    example = subprocess.check_output(["tar", "-c", "examples/sweep"], cwd=ROOT)
    site.desk.run("tar", "-x", user="ann", input=example, text=False)
    reader.write("~/bin/pipx", "#!/bin/sh\n", mode="755")  # The site has jobd, and no network.
    reader.type("PATH=~/bin:$PATH")
    reader.follow("README.md", "jobd")

    page = recipe("workstation")
    reader.configure(page)
    shown = reader.type("cd") + reader.follow(page)

    assert "7\nNA\n9\n" in shown
    ran = jobs(reader, "--backend packed")
    assert [job["labels"]["sample"] for job in ran] == ["S1", "S2", "S3", "S4", "S3"]
    assert {job["host"] for job in ran} <= {"node1", "node2", "node3"}
    assert reader.type("cat out/S3.txt") == "8\n"
    assert site.store.sh("find /home/ann/jobd-jobs -path '*/work/*' -name mean") == ""


def test_mpi(site):
    need("mpicc", f"{TOOLS}/bin")
    reader = Terminal(site.login.spawn(*SHELL, user="ann", **PIPES))
    # What a site's MPI module would set. The default transport cannot see the site's networks.
    reader.type(f"export PATH=$PATH:{TOOLS}/bin MPICH_CC=gcc")
    reader.type("export MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=slurm")
    reader.configure(recipe("mpi"))
    reader.type("cd /tmp")  # The linker is very slow on the site's network file system.
    reader.follow(recipe("mpi"), "Build the program")
    reader.type("cp ranks ~ && cd")
    reader.follow(recipe("mpi"), "Run it")
    reader.follow(recipe("mpi"), "Or use the script that you have")
    assert [len(job["nodes"]) for job in jobs(reader)] == [2, 3]


def test_modules(reader_on_slurm, tmp_path):
    reader = reader_on_slurm
    need("modulecmd", f"{TOOLS}/bin")
    reader.write("solver/solve", '#!/bin/sh\necho "solver 2.1 has solved $1"\n', mode="755")
    reader.write("modules/solver/2.1", f"#%Module\nprepend-path PATH {tmp_path}/solver\n")
    reader.type(f". {TOOLS}/init/bash; module use ~/modules")
    reader.configure("docs/first-job.md")
    reader.follow(recipe("modules"))
    assert {(job["backend"], job["state"]) for job in jobs(reader)} == {("cluster", "succeeded")}


def test_conda(reader):
    need("conda", f"{TOOLS}/bin")
    reader.type(f". {TOOLS}/etc/profile.d/conda.sh; export CONDA_ENVS_PATH=~/envs")
    reader.type("conda create --yes --offline --override-channels -c conda-forge --name analysis")
    fit = '#!/bin/sh\necho "fitted $1 in $CONDA_DEFAULT_ENV"\n'
    reader.write("envs/analysis/bin/fit", fit, mode="755")
    reader.follow(recipe("conda"))
    assert [job["attempt"] for job in jobs(reader)] == [1, 2, 1]


def test_containers(reader, image, tmp_path):
    page, sharing = recipe("containers"), "Give every container a data folder"
    reader.type(f"ln -s {image} tools.sif; PATH=$PATH:{WITH_APPTAINER}")
    reader.type("export APPTAINER_USERNS=1")  # This Apptainer is not installed setuid.
    reader.follow(page, "Run a sweep in the image")

    [settings] = blocks(page, "toml")
    reader.write(".config/jobd/config.toml", settings.replace("/srv", str(tmp_path)))
    reader.write("genomes/yeast.fa", ">chrI\nCCACACC\n")
    assert reader.follow(page, sharing).endswith("\n>chrI\n")


def test_a_queue_cap(reader):
    page = recipe("queue-cap")
    with Slurm(accounting=True, settings={"AccountingStorageEnforce": "limits"}) as slurm:
        slurm.cap_queue(6)
        reader.type(f"export SLURM_CONF={slurm.env['SLURM_CONF']}")

        slurm.run("scontrol", "update", "PartitionName=batch", "State=DOWN")  # A busy cluster.
        reader.configure(page, "Submit them all")
        reader.type("echo 'poll_interval = \"1s\"' >>~/.config/jobd/config.toml")  # For speed.
        reader.follow(page, "Submit them all")
        [looking], [seen] = (blocks(page, kind, "See the cap") for kind in ("sh", "text"))
        once_healthy = f"until jobd status >/dev/null; do sleep 0.2; done; {looking}"
        until(lambda: seen.strip().replace("ann's", "root's") in reader.type(once_healthy))

        slurm.run("scontrol", "update", "PartitionName=batch", "State=UP")
        shown = reader.follow(page, "Wait for the end")
        assert shown.endswith("".join(f"part {index}\n" for index in range(1, 13)))
        assert {job["attempt"] for job in jobs(reader)} == {1}

        slurm.run("scontrol", "update", "PartitionName=batch", "State=DOWN")
        reader.configure(page, "Leave room for other work")
        reader.type("jobd reload")
        reader.follow(page, "Submit them all")
        until(lambda: len(jobs(reader, "--state queued")) == 4)
        slurm.run("sbatch", "--output=/dev/null", "--wrap", "true")
        reader.type("jobd cancel --yes $ids")


@pytest.mark.timeout(600)
def test_thousands_of_short_jobs(reader_on_slurm, tmp_path):
    reader = reader_on_slurm
    reader.configure(recipe("short-jobs"))
    reader.follow(recipe("short-jobs"))
    squares = (tmp_path / "squares.txt").read_text().split()
    assert squares == [str(index * index) for index in range(1, 2001)]
    assert len(jobs(reader, "--backend cluster --label jobd.worker=packed")) in (1, 2)


def test_being_told(reader, tmp_path):
    page, posts = recipe("notify"), []

    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

    def mail(subject):
        return until(lambda: (path := tmp_path / subject).exists() and path.read_text())

    reader.write("bin/mail", '#!/bin/sh\ncat >"$HOME/$2"\n', mode="755")
    reader.type(*blocks(page, "sh", "By mail"))
    assert [mail("the sweep has ended")] == blocks(page, "text", "By mail")

    with HTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        reader.type(f"export NOTIFY_URL=http://127.0.0.1:{server.server_port}/")
        reader.follow(page, "On your phone, or in a chat")
        assert until(lambda: posts) == ["Jobs 6-8 ended: 3 succeeded\nsucceeded: 6-8\n"]

    reader.follow(page, "Only if something failed")
    assert mail("some jobs failed").endswith("\nfailed: 10\n")
    reader.type("rm 'some jobs failed'; echo 'succeeded: 9' | ./tell-if-failed")
    assert not (tmp_path / "some jobs failed").exists()


def test_a_login_node_that_kills_daemons(reader_on_slurm, tmp_path):
    page, reader, steps = recipe("login-node"), reader_on_slurm, tmp_path / "steps.txt"

    def kill_the_daemon():
        pid = json.loads(reader.type("jobd status --json || true"))["pid"]
        os.kill(pid, signal.SIGKILL)
        until(lambda: not alive(pid))

    crontab = (
        '#!/bin/sh\ncase $1 in -l) cat ~/crontab;; -) new=$(cat); echo "$new" >~/crontab; esac\n'
    )
    reader.write("bin/crontab", crontab, mode="755")
    reader.configure(page)
    [submitting] = blocks(page, "sh", "Submit as usual")
    reader.type(submitting.replace("sleep 60", GATE))
    reader.follow(page, "Have cron bring the daemon back")
    until(lambda: jobs(reader, "--state running"))
    kill_the_daemon()
    (tmp_path / "go").touch()
    until(steps.exists)

    *_, command = (tmp_path / "crontab").read_text().split(maxsplit=5)
    as_cron = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    subprocess.run(["sh", "-c", command], env=as_cron, cwd=tmp_path, check=True)
    until(lambda: "analysed" in steps.read_text())

    kill_the_daemon()
    assert reader.follow(page, "Come back later").endswith("prepared\nanalysed\n")
    assert [job["attempt"] for job in jobs(reader)] == [1, 1]


def test_checkpointing(reader_on_slurm, tmp_path):
    page, reader = recipe("checkpointing"), reader_on_slurm
    reader.configure(page)
    [program] = blocks(page, "sh", "Save on SIGTERM")
    # Only the seventh step is slow, and it lasts until the warning has come.
    slow = 'while state["step"] == 6 and not warnings: time.sleep(0.1)'
    reader.type(program.replace("time.sleep(1)", slow))
    reader.follow(page, "Rehearse it")
    [job] = jobs(reader)
    assert job["attempt"] > 1
    assert 0 < json.loads((tmp_path / "checkpoint.json").read_text())["step"] < 20


def test_upgrading(reader, tmp_path):
    page = recipe("upgrading")
    (tmp_path / "release").mkdir()
    python = install(build_wheel(tmp_path / "release"), tmp_path / "venv")
    reader.type(f"PATH={python.parent}:$PATH")
    # With no network, pip builds with the tools that it has, and keeps the dependencies.
    reader.type("export PIP_NO_INDEX=1 PIP_COMPILE=0 PIP_NO_BUILD_ISOLATION=0")
    reader.type(f"jobd submit sh -c '{GATE}; echo done'; jobd submit --after 1 echo next")
    until(lambda: jobs(reader, "--state running"))

    reader.type(f"cd {ROOT}")
    reader.follow(page)

    assert (tmp_path / f".local/state/jobd/jobd.db.format-{FORMAT}").exists()
    assert [job["state"] for job in jobs(reader)] == ["running", "waiting"]
    assert reader.type("touch ~/go; jobd wait 1-2 2>/dev/null; jobd logs 1-2") == "done\nnext\n"
