"""Retries on other terms, keys, and being told when a submission has ended."""

import pytest

from tests.harness import LOCAL, ApiError, until

HOOK = """
def hook(event):
    if event.spec["env"].get("MODE") == "banned":
        event.reject("not that mode")
"""


def retry(daemon, ids, **options):
    return daemon.api("POST", "/v1/jobs/retry", {"select": {"ids": str(ids)}, **options})


def test_a_retry_with_todays_script_and_variables_elsewhere(make_daemon, here):
    daemon = make_daemon(backends={"here": LOCAL, "there": LOCAL}).start()
    daemon.api("POST", "/v1/hooks/mode/import", {"event": "submit", "source": HOOK})
    (script := here / "job.sh").write_text("exit 1")
    spec = {"script": "exit 1", "script_path": str(script), "base_env": {"BASE": "old"}}
    jobs = daemon.submit(**spec, env={"OWN": "kept"}, array="4-5", memory="100M", retries=0)
    after = daemon.submit("true", after=jobs)
    daemon.all_ended()
    assert "notices" not in retry(daemon, "1-2")
    daemon.all_ended()

    script.write_text("echo $JOBD_INDEX $BASE $OWN $MODE\r\n")
    assert "--refresh" in retry(daemon, "1-2")["notices"][0]
    assert {job["state"] for job in daemon.all_ended()} == {"failed"}
    with pytest.raises(ApiError, match="not that mode"):
        daemon.act(1, "retry", env={"MODE": "banned"})
    with pytest.raises(ApiError, match="no such backend"):
        daemon.act(1, "retry", to="nowhere")

    retry(daemon, "1-2", refresh=True, base_env={"BASE": "new"}, env={"MODE": "b"}, to="there")
    assert daemon.ended(after)["state"] == "succeeded"
    assert [daemon.logs(job) for job in jobs] == ["4 new kept b\n", "5 new kept b\n"]
    view = daemon.show(2)
    assert (view["backend"], view["resources"]["memory_bytes"]) == ("there", 100 << 20)
    counts = [each["jobs"] for each in daemon.api("GET", "/v1/backends")]
    assert [{k: n for k, n in each.items() if n} for each in counts] == [
        {"succeeded": 1},
        {"succeeded": 2},
    ]


def test_a_refreshed_script_brings_its_new_directives(make_daemon, slurm, here):
    daemon = make_daemon(backends={"slurm": slurm.backend}).start()
    text = "#!/bin/sh\n#SBATCH -J {0} -t {1} -o {0}.out -D sub\npwd; exit {2}\n"
    (here / "sub").mkdir()
    spec = {"script": text.format("old", 5, 1), "script_path": str(here / "job.sh")}
    plain = daemon.submit(**spec, cwd=str(here))
    chosen = daemon.submit(**spec, cwd=str(here), name="mine", time_limit="9m", stdout="mine.out")
    daemon.all_ended()
    (here / "job.sh").write_text(text.format("new", 7, 0))
    retry(daemon, f"{plain},{chosen}", refresh=True)
    views = daemon.all_ended()
    assert [(v["name"], v["resources"]["time_limit_seconds"], v["stdout"]) for v in views] == [
        ("new", 420, str(here / "sub/new.out")),
        ("mine", 540, str(here / "sub/mine.out")),
    ]
    assert (here / "sub/new.out").read_text() == f"{here}/sub\n"


def test_a_key_says_what_it_gave_and_what_differs(daemon):
    def submit(**spec):
        return daemon.api(
            "POST", "/v1/batches", {"jobs": [{"shell": "exit 1", "key": "k", **spec}]}
        )

    assert submit()["notices"] == []
    daemon.ended(1)
    assert "job 1, which is failed" in submit()["notices"][0]
    with pytest.raises(ApiError, match="differs in memory, shell"):
        submit(shell="exit 2", memory="1G")


def test_notify_runs_after_the_last_job_and_again_if_it_was_cut_short(daemon, here):
    notify = "{ cat; env; } >>told; until [ -e heard ]; do sleep 0.02; done"
    defaults = {"notify": notify, "cwd": str(here), "base_env": {"MINE": "1"}}
    jobs = [{"shell": "exit 0"}, {"shell": "exit 1"}, {"shell": "exit 0", "hold": True}]
    daemon.api("POST", "/v1/batches", {"defaults": defaults, "jobs": jobs})
    daemon.ended(1), daemon.ended(2)
    daemon.kill()
    daemon.start()
    told = here / "told"
    assert not told.exists()
    daemon.act(3, "release")
    until(lambda: told.exists() and "MINE=1" in told.read_text())
    assert told.read_text().startswith(
        "Jobs 1-3 ended: 2 succeeded, 1 failed\nsucceeded: 1,3\nfailed: 2\n"
    )
    assert "JOBD_SOCKET" not in told.read_text()
    daemon.kill()
    (here / "heard").touch()
    daemon.start()
    until(lambda: not daemon.sql("SELECT * FROM notifications"))
    assert told.read_text().count("Jobs 1-3 ended") == 2


def test_a_notify_command_that_fails_is_noted(daemon):
    job = daemon.submit("true", notify="echo no mailer >&2; exit 4")
    until(lambda: any("no mailer" in (each["message"] or "") for each in daemon.history(job)))
    assert daemon.sql("SELECT * FROM notifications") == []
