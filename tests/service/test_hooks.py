"""Each event's rules, through a real daemon."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from jobd.wire.management import ReplyCode
from tests.harness import ApiError, until
from tests.service.support import audit, changes, hook

REFUSALS = pytest.mark.parametrize(
    ("body", "timeout", "why"),
    [
        ("event.reject('not today')", "30s", "not today"),
        ("os._exit(3)", "30s", "hook rule failed"),
        ("time.sleep(600)", "4s", "hook rule failed"),
    ],
    ids=["rejection", "crash", "time-out"],
)


def test_submit_hooks_change_a_job_in_order(daemon):
    hook(daemon, "second", "submit", "event.spec.name += '-b'", order=2)
    hook(daemon, "first", "submit", "event.spec.name = event.user; event.spec.env['A'] = 'set'")
    job = daemon.submit("echo $A $B", base_env={"B": "kept", "PATH": "/bin"})
    view = daemon.ended(job)
    assert (view["name"], daemon.logs(job)) == (f"{view['user']}-b", "set kept\n")
    hook(daemon, "first", "submit", "event.spec.cpus = 'many'")
    with pytest.raises(ApiError, match="cpus"):
        daemon.submit("true")


def test_a_sites_rule_cannot_be_got_round_by_modify_or_retry(daemon):
    rule = "if (event.resources.cpus or 1) > 2 and not event.job.policy.preemptible"
    hook(daemon, "rule", "pre_modify", f"{rule}: event.reject(f'too wide, {{event.user}}')")
    held, ended = daemon.submit("true", hold=True), daemon.submit("true", cpus=4)
    user = daemon.ended(ended)["user"]
    for job, operation in ((held, "modify"), (ended, "retry")):
        with pytest.raises(ApiError, match=f"422.*too wide, {user}"):
            daemon.act(job, operation, cpus=3)
    assert [job["resources"]["cpus"] for job in daemon.jobs()] == [None, 4]
    assert daemon.act(held, "modify", cpus=2)["resources"]["cpus"] == 2
    daemon.act(ended, "retry")  # On the terms that were allowed before.
    assert daemon.ended(ended)["attempt"] == 2


def test_changes_made_at_once_do_not_add_up_past_a_rule(daemon):
    hook(
        daemon, "rule", "pre_modify", "if event.resources.time_limit_seconds > 7200: event.reject()"
    )
    job = daemon.submit("true", hold=True, time_limit="1h")
    extend = partial(daemon.request, "POST", f"/v1/jobs/{job}/modify")
    with ThreadPoolExecutor(6) as threads:
        statuses = [status for status, _ in threads.map(extend, [{"add_time": "1h"}] * 6)]
    assert sorted(statuses) == [200, *[422] * 5]
    assert daemon.show(job)["resources"]["time_limit_seconds"] == 7200


@REFUSALS
def test_what_refuses_a_job_a_deletion_or_an_operation(daemon, body, timeout, why):
    job = daemon.submit("true")
    workdir = Path(daemon.ended(job)["workdir"])

    hook(daemon, "rule", "submit", f"if event.spec.name: {body}", timeout=timeout)
    with pytest.raises(ApiError, match=f"422.*{why}"):
        daemon.api("POST", "/v1/jobs", [{"command": ["true"]}, {"command": ["true"], "name": "x"}])
    assert len(daemon.jobs()) == 1

    hook(daemon, "rule", "pre_cleanup", body, timeout=timeout)
    daemon.act(job, "remove")
    until(lambda: why in daemon.history(job)[-1]["message"])
    assert workdir.exists()

    hook(
        daemon,
        "rule",
        "pre_management",
        f"if event.objtype is ObjType.BACKEND: {body}",
        timeout=timeout,
    )
    with pytest.raises(ApiError, match=f"422.*{why}"):
        daemon.api("POST", "/v1/backends/here/drain")
    assert audit(daemon)[-1]["reply_code"] == ReplyCode.REFUSED
    assert daemon.api("GET", "/v1/backends")[0]["restraints"]["starts"] == []
    daemon.reach(job, workdir_state="removed")


def test_a_hook_that_refuses_everything_can_still_be_turned_off(daemon):
    hook(daemon, "rule", "pre_management", "os._exit(1)")
    with pytest.raises(ApiError, match="422"):
        daemon.api("POST", "/v1/reload")
    daemon.api("POST", "/v1/hooks/rule/disable")
    assert daemon.api("POST", "/v1/reload") == []


def test_a_hung_hook_stalls_no_other_job_or_event(daemon, notebook, tmp_path):
    hang = f"while not os.path.exists('{tmp_path}/go'): time.sleep(0.05)"
    hook(daemon, "hung", "transition", hang, timeout="10m")
    hook(
        daemon,
        "slow",
        "submit",
        f"if event.spec.name:\n        {notebook.note('0')}\n        {hang}",
        timeout="10m",
    )
    hook(daemon, "spy", "transition", notebook.note("event.state"), order=2)
    with ThreadPoolExecutor() as threads:
        stuck = threads.submit(daemon.submit, "true", name="slow", hold=True)
        try:
            notebook.read(1)
            daemon.ended(daemon.submit("true"))
            until(lambda: "succeeded" in notebook.read())
            assert not stuck.done()
        finally:
            (tmp_path / "go").touch()


def test_transitions_come_in_order_and_at_least_once_across_a_crash(daemon, notebook, tmp_path):
    note = notebook.note("[event.seq, event.job.id, event.previous, event.state]")
    crash = f"if event.state == 'failed' and not os.path.exists('{tmp_path}/go'): os._exit(1)"
    hook(
        daemon,
        "spy",
        "transition",
        f"{note}\n    {crash}",
    )
    failing = daemon.submit("false")
    until(lambda: [line[-1] for line in notebook.read()].count("failed") > 1)
    daemon.submit("true", array="1-20")
    daemon.kill()
    (tmp_path / "go").touch()
    daemon.start().all_ended()
    due = [e["seq"] for e in daemon.api("GET", "/v1/events")["events"] if e["kind"] == "state"]
    until(lambda: notebook.read()[-1][0] == due[-1])
    first_hearings = list(dict.fromkeys(map(tuple, notebook.read())))
    assert [seq for seq, *_ in first_hearings] == due
    states = daemon.states(failing)
    moves = [(before, after) for _, job, before, after in first_hearings if job == failing]
    assert moves == list(zip([None, *states], states, strict=False))


def test_hooks_are_imported_switched_and_deleted_for_good(daemon):
    with pytest.raises(ApiError, match=r"400.*cannot be loaded"):
        hook(daemon, "rule", "submit", "(")
    assert "SyntaxError" in daemon.log.read_text()
    daemon.log.write_text("")  # Any other traceback is a fault.
    hook(daemon, "rule", "submit", "event.reject('no')", order=7)
    daemon.api("POST", "/v1/hooks/rule/disable")
    daemon.kill()
    [listed] = daemon.start().api("GET", "/v1/hooks")
    assert (listed["name"], listed["order"], listed["enabled"]) == ("rule", 7, False)
    daemon.submit("true", hold=True)
    daemon.api("POST", "/v1/hooks/rule/enable")
    assert changes(audit(daemon)[-1]) == {"enabled": ("false", "true")}
    with pytest.raises(ApiError, match="422"):
        daemon.submit("true")
    assert daemon.api("POST", "/v1/hooks/rule/delete") == []
    assert changes(audit(daemon)[-1])["source"] == (changes(audit(daemon)[1])["source"][1], "")
    daemon.submit("true", hold=True)


def test_management_hooks_hear_of_everything_and_a_rejection_skips_later_ones(daemon, notebook):
    told = "[event.cmd.name, event.objtype.name, event.objname, event.reply_code.name]"
    hook(daemon, "gate", "management", "if event.objname == 'quiet': event.reject('hush')")
    until(lambda: daemon.sql("SELECT * FROM settings WHERE kind = 'cursor' AND value = '1'"))
    hook(daemon, "spy", "management", notebook.note(told), order=2)
    daemon.api("POST", "/v1/users/quiet/favor")
    assert changes(audit(daemon)[-1]) == {"favored": ("false", "true")}
    daemon.request("POST", "/v1/backends/nowhere/drain")
    daemon.request("POST", "/v1/backends/here/drain", b"{")
    daemon.request("POST", "/v1/backup")
    job = daemon.submit("true", hold=True)
    daemon.request("POST", f"/v1/jobs/{job}/abandon")
    assert changes(audit(daemon)[-1]) == {"state": ("held", "abandoned")}
    daemon.api("POST", "/v1/stop")
    assert daemon.process.wait(60) == 0
    daemon.start()
    until(lambda: ["SET", "SERVER", "", "OK"] in notebook.read(), what=notebook.read)
    assert list(dict.fromkeys(map(tuple, notebook.read()))) == [
        ("IMPORT", "HOOK", "spy", "OK"),
        ("SET", "BACKEND", "nowhere", "NOT_FOUND"),
        ("SET", "BACKEND", "here", "INVALID"),
        ("EXPORT", "SERVER", "", "OK"),
        ("SET", "JOB", str(job), "WRONG_STATE"),
        ("SET", "SERVER", "", "OK"),
    ]
    assert daemon.sql("SELECT name FROM settings WHERE kind = 'favored'") == [("quiet",)]


def test_a_change_to_a_node_has_its_old_value_and_its_sisters(slurm, make_daemon, notebook):
    daemon = make_daemon(backends={"cluster": slurm.backend | {"poll_interval": "10m"}}).start()
    daemon.api("GET", "/v1/backends/cluster/nodes")  # An audit entry waits only 2s for this.
    each = "[a.old_value, a.value, a.op.name, sorted(s.name for s in a.sisters)]"
    hook(daemon, "spy", "management", notebook.note(f"{{a.name: {each} for a in event.attribs}}"))
    daemon.api(
        "POST", "/v1/backends/cluster/nodes/drain", {"names": ["localhost"], "reason": "fan"}
    )
    assert notebook.read(2)[1]["state"] == ["idle", "drain", "SET", ["backend", "reason"]]
