"""Inside a worker, a job is like any other."""

import json
import os
import time
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

import pytest

import jobd
from jobd.config import ConfigError
from jobd.drivers.registry import make_driver
from tests.harness import LOCAL, ApiError, Daemon, stopped, until
from tests.plugins.support import driver_for
from tests.service.support import GATE, Notebook, hook
from tests.workflows.test_snakemake import workflow


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    worker = {"cpus": 2, "memory": "1G", "gpus": 2, "time_limit": "1h"}
    backends = {
        "other": LOCAL,
        "packed": {"driver": "workers", "on": "parent", "worker": worker, "max_workers": 1},
        "parent": LOCAL | {"memory": "64G", "gpus": ["5", "7"], "container_runtime": "/bin/echo"},
    }
    root = tmp_path_factory.mktemp("ordinary")
    with closing(Daemon(root, backends=backends, default_backend="packed")) as daemon:
        yield daemon.start()


@pytest.fixture
def packed(_shared):
    yield _shared
    _shared.api("POST", "/v1/backends/packed/resume", {})
    _shared.api("POST", "/v1/jobs/cancel", {"select": {"backend": "packed"}})
    _shared.all_ended()


def running(daemon, shell=GATE, **spec):
    return daemon.reach(daemon.submit(shell, **spec), state="running")["id"]


def let_go(daemon, job):
    Path(daemon.show(job)["workdir"], "go").touch()
    return daemon.ended(job)


def test_logs_can_be_followed_and_attributes_go_both_ways(packed):
    heeds = 'until grep -q mood=fine "$JOBD_ATTRS"; do sleep 0.05; done'
    job = running(packed, f'echo one; echo step=1 >>"$JOBD_ATTRS"; {heeds}; echo two')
    with packed.spawn("logs", "-f", job) as follower:
        assert follower.stdout.readline() == "one\n"
        packed.reach(job, attrs={"step": "1"})
        packed.jobd("modify", job, "--attr", "mood=fine")
        assert follower.stdout.read() == "two\n"
    assert packed.ended(job)["attrs"] == {"step": "1", "mood": "fine"}


def test_limits_are_enforced(packed):
    slow = packed.submit("sleep 600", time_limit="1s")
    stalled = packed.submit("sleep 600", stall_limit="1s")
    assert [packed.ended(job)["reason"] for job in (slow, stalled)] == ["time-limit", "stalled"]


def test_retries_dependencies_and_results(packed, tmp_path):
    (tmp_path / "in.txt").write_text("data")
    files = {"inputs": [f"{tmp_path}/in.txt"], "creates": ["out.txt"], "collect_to": str(tmp_path)}
    shell = '[ "$JOBD_ATTEMPT" = 2 ] && cp in.txt out.txt'
    first = packed.submit(shell, retries=1, retry_delay="0.01s", **files)
    second = packed.submit(f"cat {tmp_path}/out.txt", after=str(first))
    assert packed.ended(second)["state"] == "succeeded"
    assert packed.logs(second) == "data"
    attempts = packed.api("GET", f"/v1/jobs/{first}/attempts")
    assert [(each["exit_code"], bool(each["worker"])) for each in attempts] == [
        (1, True),
        (0, True),
    ]


def test_a_job_can_be_retried_into_a_worker_and_out(packed):
    job = packed.ended(packed.submit("exit 3", backend="other"))["id"]
    for attempt, backend in enumerate(("packed", "other"), 2):
        packed.jobd("retry", job, "--to", backend)
        view = packed.reach(job, attempt=attempt, state="failed", backend=backend)
        assert bool(view["worker"]) == (backend == "packed")


def test_a_sweep(packed):
    ids = packed.jobd("submit", "--each", "-", "--", "echo", "{line}", input="a\nb\nc\n").stdout
    packed.jobd("wait", ids.strip())
    assert packed.jobd("logs", ids.strip()).stdout.split().count("b") == 1


def test_controls_reach_a_running_job(packed):
    job = running(packed, f"trap 'echo got' USR1; echo $$; {GATE}", time_limit="10m")
    pid = int(until(lambda: packed.logs(job)))
    packed.jobd("suspend", job)
    packed.reach(job, state="suspended")
    until(lambda: stopped(pid))
    packed.jobd("resume", job)
    packed.reach(job, state="running")
    packed.jobd("signal", "USR1", job)
    until(lambda: "got" in packed.logs(job))
    assert "worker" in packed.jobd("show", "--native", job).stdout
    packed.jobd("vacate", job)
    view = packed.reach(job, attempt=2, state="running")
    assert "has time for" in packed.jobd("modify", job, "--time-limit", "2h", status=1).stderr
    # With a limit that has passed already, the job could end before the answer comes.
    age = time.time() - datetime.fromisoformat(view["started_at"]).timestamp()
    packed.act(job, "modify", time_limit=f"{int(age) + 5}s")
    assert packed.ended(job)["reason"] == "time-limit"


def test_waiting_jobs_go_by_priority_and_can_be_held_and_started(packed, tmp_path):
    blocker = running(packed, cpus=2)
    order = tmp_path / "order"
    low, held, hurried = (packed.submit(f"echo {n} >>{order}", cpus=2) for n in "lhs")
    packed.reach(low, state="queued")
    high = packed.submit(f"echo H >>{order}", cpus=2, priority=5)
    packed.jobd("hold", held)
    packed.reach(held, state="held")
    packed.jobd("start", hurried)
    packed.ended(hurried)
    packed.reach(high, state="queued")
    let_go(packed, blocker)
    packed.ended(low)
    packed.jobd("release", held)
    packed.ended(held)
    assert order.read_text().split() == ["s", "H", "l", "h"]


def test_an_urgent_job_preempts(packed):
    meek = running(packed, cpus=2, preemptible=True)
    assert packed.ended(packed.submit("true", priority=10))["state"] == "succeeded"
    packed.reach(meek, attempt=2, state="running")


def test_a_whole_backend_can_be_held_back(packed):
    job = running(packed)
    packed.jobd("backend", "suspend", "packed")
    packed.reach(job, state="suspended")
    packed.jobd("backend", "resume", "packed")
    packed.reach(job, state="running")
    packed.jobd("backend", "flush", "packed")
    packed.reach(job, state="waiting")
    packed.jobd("backend", "drain", "packed", "--intake")
    with pytest.raises(ApiError, match="drained"):
        packed.submit("true")
    packed.jobd("backend", "resume", "packed")
    packed.reach(job, attempt=2, state="running")


def test_jobs_share_the_workers_gpus_and_memory(packed):
    shell = f'echo "[${{CUDA_VISIBLE_DEVICES-unset}}]"; {GATE}'
    pair = [running(packed, shell, gpus=1) for _ in range(2)]
    assert {until(lambda job=job: packed.logs(job)) for job in pair} == {"[5]\n", "[7]\n"}
    for job in pair:
        let_go(packed, job)
    large = running(packed, shell, memory="700M", base_env={"CUDA_VISIBLE_DEVICES": "0"})
    assert until(lambda: packed.logs(large)) == "[]\n"
    second = packed.reach(packed.submit("true", memory="700M"), state="queued")["id"]
    assert let_go(packed, large)["ended_at"] <= packed.ended(second)["started_at"]


@pytest.mark.parametrize("wish", [{"cpus": 3}, {"memory": "2G"}, {"time_limit": "2h"}])
def test_what_could_never_fit_is_refused_or_goes_to_the_parent(packed, wish):
    with pytest.raises(ApiError, match=r"packed: it asks for .*, and a worker has"):
        packed.submit("true", backend="packed", **wish)
    assert packed.ended(packed.submit("true", **wish))["backend"] == "parent"


@pytest.mark.soak
def test_a_retry_that_outgrows_the_worker_fails_and_says_why(make_packed):
    packed = make_packed(worker={"time_limit": "15s"})
    terms = {"time_limit": "0.2s", "retries": 1, "retry_time": 100, "retry_delay": "0s"}
    job = packed.ended(packed.submit("sleep 600", **terms))
    assert (job["reason"], "a worker has time for" in job["message"]) == ("rejected", True)


def test_a_quiet_job_leaves_little_and_can_still_be_used(packed, tmp_path):
    def inodes():
        names = Path(packed.settings["jobs_dir"]).rglob("*")
        return [path for path in names if path.name.replace("-", ".").split(".")[0] == str(job)]

    def is_tidy():
        with suppress(FileNotFoundError):  # A folder went during the walk.
            return sum(1 + len(list(each.rglob("*"))) for each in inodes()) <= 3

    job = packed.ended(packed.submit("exit 3", cwd=str(tmp_path)))["id"]
    until(is_tidy, what=inodes)
    assert packed.jobd("logs", job).stdout == ""
    packed.jobd("keep", job)
    packed.jobd("retry", job)
    packed.reach(job, attempt=2, state="failed", exit_code=3)


def test_the_submitters_allocation_is_not_the_jobs(packed):
    env = {"PATH": os.defpath, "SLURM_JOB_ID": "77", "SLURM_NTASKS": "8", "SLURM_CONF": "/here"}
    job = packed.ended(packed.submit("env | grep ^SLURM", base_env=env))["id"]
    assert packed.logs(job) == "SLURM_CONF=/here\n"


def test_the_executor(packed, monkeypatch):
    monkeypatch.setenv("JOBD_SOCKET", str(packed.socket))
    monkeypatch.chdir(packed.root)
    with jobd.Executor() as executor:
        assert list(executor.map(abs, [-1, -2, -3])) == [1, 2, 3]
    assert packed.jobs()[-1]["worker"]


@pytest.mark.soak
def test_snakemake(packed):
    with workflow(packed, 'rule all:\n    output: "made"\n    shell: "touch made"\n'):
        until((packed.root / "made").exists)
    assert packed.jobs()[-1]["worker"]


@pytest.mark.soak
def test_hooks_see_jobs_and_their_workers(make_packed, tmp_path):
    daemon, seen = make_packed(), Notebook(tmp_path / "notebook")
    hook(daemon, "rule", "submit", f"event.spec.env['A'] = 'set'; {seen.note('event.spec.name')}")
    job = daemon.ended(daemon.submit("echo $A", name="mine"))["id"]
    assert (daemon.logs(job), seen.read()) == ("set\n", ["mine", "jobd-worker-packed"])


def test_a_container_is_run_as_on_the_parent(packed):
    job = packed.ended(packed.submit(command=["true"], container="/images/a.sif"))["id"]
    assert packed.logs(job).endswith(" /images/a.sif true\n")


def test_workers_are_shown_apart_from_jobs(packed):
    job = running(packed)
    [worker] = json.loads(packed.jobd("list", "--label", "jobd.worker=packed", "--json").stdout)
    assert packed.show(job)["worker"] == worker["id"]
    assert worker["id"] not in [each["id"] for each in packed.jobs()]
    events = packed.api("GET", "/v1/events?limit=1000")["events"]
    assert worker["id"] not in [each["job"] for each in events]

    assert "1 of 1 workers on parent, 1/2 CPUs in use" in packed.jobd("backend", "list").stdout
    [inside] = packed.api("GET", "/v1/backends/packed/nodes")
    assert (inside["cpus_used"], inside["jobs"], inside["workers"]) == (1, [job], [worker["id"]])
    [outside] = packed.api("GET", "/v1/backends/parent/nodes")
    assert (outside["jobs"], outside["workers"]) == ([], [worker["id"]])
    metrics = packed.metrics()
    assert metrics['jobd_workers{backend="packed",state="running"}'] == 1
    assert metrics['jobd_worker_cpus_used{backend="packed"}'] == 1
    assert metrics['jobd_jobs{backend="parent",state="running"}'] == 0


def test_a_workers_time_is_counted_once(make_packed):
    daemon = make_packed()
    jobs = daemon.submit("sleep 0.1", array="1-2")
    worker = daemon.act(daemon.all_ended()[0]["worker"], "cancel")
    worker = daemon.ended(worker["id"])
    used = sum(daemon.show(job)["usage"]["wall_seconds"] for job in jobs)
    allocated = 2 * worker["usage"]["wall_seconds"]

    [row] = daemon.api("GET", "/v1/usage?by=backend")
    assert (row["key"], row["jobs"], row["workers"]) == ("packed", 2, 1)
    assert row["wall_seconds"] == row["worker_used_cpu_seconds"] == pytest.approx(used)
    assert row["worker_cpu_seconds"] == pytest.approx(allocated)
    assert daemon.api("GET", "/v1/usage?ids=1-100")[0]["jobs"] == 2
    assert "WORKER CPU TIME" in daemon.jobd("usage").stdout
    metrics = daemon.metrics()
    assert metrics['jobd_worker_cpu_seconds_total{backend="packed"}'] == pytest.approx(allocated)
    assert metrics['jobd_worker_used_cpu_seconds_total{backend="packed"}'] == pytest.approx(used)
    assert [each["jobs"] for each in daemon.api("GET", "/v1/backends")] == [{"succeeded": 2}, {}]


def test_check_runs_a_job_in_a_worker_and_leaves_none(make_daemon):
    table = {"driver": "workers", "on": "parent", "worker": {"time_limit": "2m"}}
    daemon = make_daemon(backends={"packed": table, "parent": LOCAL})
    daemon.write_config()
    said = daemon.jobd("check", "--probe", "--config", daemon.config).stdout
    assert "job on packed" in said
    assert not list(daemon.root.glob("jobd-probe-*"))


@pytest.mark.parametrize(
    ("table", "why"),
    [
        ({"on": "parnet"}, "did you mean 'parent'"),
        ({"worker": {"cpus": 99}}, "parent cannot run one"),
        ({"worker": {"time_limit": "0s"}}, "cannot be 0"),
        ({"python": ""}, "python is empty"),
    ],
)
def test_a_table_that_cannot_work_is_refused(tmp_path, table, why):
    parent = driver_for(LOCAL, tmp_path)
    table = {"driver": "workers", "on": "parent"} | table
    with pytest.raises(ConfigError, match=why):
        make_driver(table, parent.context, others={"parent": parent})
