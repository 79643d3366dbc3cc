from pathlib import Path

from tests.harness import LOCAL, until


def running(daemon, **spec):
    return daemon.reach(daemon.submit("touch made; exec sleep 600", **spec), state="running")


def notes(daemon, job):
    return " ".join(event["message"] or "" for event in daemon.history(job))


def test_results_stay_until_they_are_removed(daemon):
    view = daemon.ended(daemon.submit("echo result | tee made; exit 1"))
    assert Path(view["workdir"], "made").exists()

    daemon.jobd("remove", view["id"])
    assert daemon.show(view["id"])["workdir_state"] == "removed"
    assert [path.name for path in daemon.root.glob("jobs/*/*/*/*")] == []
    assert daemon.show(view["id"])["exit_code"] == 1


def test_the_callers_own_paths_are_never_removed(daemon):
    mine = daemon.root / "mine"
    mine.mkdir()
    view = running(daemon, cwd=str(mine), stdout="out.txt")
    until((mine / "made").exists)
    daemon.jobd("cancel", view["id"])
    daemon.jobd("remove", view["id"])
    assert sorted(path.name for path in mine.iterdir()) == ["made", "out.txt"]


def test_keep_exempts_a_cancelled_job_until_it_is_lifted(daemon):
    by_spec, by_command, by_cancel = running(daemon, keep=True), running(daemon), running(daemon)
    daemon.jobd("keep", by_command["id"])
    daemon.jobd("cancel", by_spec["id"], by_command["id"])
    daemon.jobd("cancel", "--keep", by_cancel["id"])
    assert {job["workdir_state"] for job in daemon.jobs()} == {"kept"}

    daemon.jobd("keep", "--off", by_spec["id"])
    daemon.reach(by_spec["id"], workdir_state="removed")
    assert "already removed" in daemon.jobd("keep", by_spec["id"], status=1).stderr


def test_a_retention_time_also_applies_to_jobs_that_ended_before_it_was_set(daemon):
    old, kept, failed = (
        daemon.submit("true"),
        daemon.submit("true", keep=True),
        daemon.submit("false"),
    )
    daemon.all_ended()
    daemon.stop()
    daemon.settings["cleanup"] = {"succeeded": "1s"}
    daemon.start()

    for job in (old, daemon.submit("echo log")):
        view = daemon.reach(job, workdir_state="removed")
        assert not Path(view["workdir"]).exists()
    assert daemon.logs(view["id"]) == "log\n"
    assert daemon.show(kept)["workdir_state"] == daemon.show(failed)["workdir_state"] == "kept"


def test_a_directory_stays_while_another_job_uses_it(daemon):
    first = running(daemon)
    second = running(daemon, cwd=first["workdir"])
    daemon.jobd("cancel", first["id"])
    until(lambda: f"job {second['id']} uses it" in notes(daemon, first["id"]))
    assert Path(first["workdir"]).is_dir()
    late = daemon.jobd("submit", "--cwd", first["workdir"], "--", "true", status=1)
    assert "being removed" in late.stderr

    daemon.kill()
    daemon.start()
    daemon.jobd("cancel", second["id"])
    daemon.reach(first["id"], workdir_state="removed")


def test_an_unmounted_jobs_dir_is_not_taken_for_an_empty_one(daemon):
    jobs_dir, away = Path(daemon.settings["jobs_dir"]), daemon.root / "away"
    done = daemon.ended(daemon.submit("true"))
    daemon.stop()
    jobs_dir.rename(away)
    jobs_dir.mkdir()
    daemon.start()

    new = daemon.submit("true")
    daemon.act(done["id"], "remove")
    until(lambda: "jobs_dir" in notes(daemon, new) and "not removed" in notes(daemon, done["id"]))
    assert daemon.show(done["id"])["workdir_state"] == "removing"
    assert list(jobs_dir.iterdir()) == []

    away.rename(jobs_dir)
    assert daemon.ended(new)["state"] == "succeeded"
    daemon.reach(done["id"], workdir_state="removed")


def test_priority_decides_who_gets_the_slot(make_daemon):
    daemon = make_daemon(backends={"here": LOCAL | {"cpus": 1}}).start()
    order, blocker = daemon.root / "order", running(daemon)
    daemon.submit(f"echo low$JOBD_INDEX >>{order}", array="1-6")
    daemon.reach(daemon.submit(f"echo high >>{order}", priority=5), state="queued")
    daemon.jobd("cancel", blocker["id"])
    daemon.all_ended()
    assert order.read_text().split() == ["high", *(f"low{n}" for n in range(1, 7))]
