"""The parsers, on what a real OpenPBS 23.06 printed."""

import json
import re
from pathlib import Path

import pytest

from jobd.drivers.contract import (
    Action,
    DriverError,
    Ending,
    Health,
    Lasting,
    Phase,
    Refused,
    Unknown,
    Verb,
)
from jobd.drivers.pbs.dialect import PBS
from jobd.drivers.pbsfamily import controls, queue, replies, states
from jobd.drivers.rows import Progress, Row
from jobd.host.commands import Completed
from jobd.wire.views import Usage
from tests.drivers.pbs.standin import block

ENTRY = re.compile(
    r"^\$ (.*?)\n.*?^exit: (-?\d+)\n.*?^--- stdout.*?\n(.*?)^--- stderr.*?\n(.*?)^--- end$",
    re.MULTILINE | re.DOTALL,
)


def captured(file, words):
    """The first command in that file that has these words."""
    text = (Path(__file__).parent / "captures" / f"{file}.txt").read_text()
    line, status, stdout, stderr = next(e for e in ENTRY.findall(text) if words in e[0])
    return Completed(line.split()[0], int(status), stdout, stderr)


def test_the_version_tells_the_system():
    assert replies.flavour(captured("version", "qstat")) == ("pbs", "23.06.06")
    assert replies.flavour(Completed("qstat", 1, "SGE 8.1.9\nusage: qstat", "")) is None


@pytest.mark.parametrize(
    ("words", "lasting", "message"),
    [
        ("-q nosuch", Lasting.FOR_GOOD, "Unknown queue"),
        ("walltime=abc", Lasting.FOR_GOOD, "Illegal attribute"),
        ("-l mem=1gb", Lasting.FOR_GOOD, "cannot be used with"),
        ("ngpus=1", Lasting.FOR_GOOD, "Unknown resource: ngpus"),
        ("-d /srv", Lasting.FOR_GOOD, "invalid option -- 'd'$"),
        ("walltime=02:00:00", Lasting.FOR_GOOD, "violates"),
    ],
)
def test_refusals(words, lasting, message):
    answer = replies.submitted(captured("submit", words), PBS)
    assert answer.lasting is lasting
    assert re.search(message, answer.message)


def test_other_answers_of_qsub():
    assert replies.submitted(captured("submit", "mem=2G "), PBS) == "6.pbs01"
    full = "qsub: would exceed queue generic's per-user limit"
    assert replies.submitted(Completed("qsub", 38, "", full), PBS) == Refused(
        full, Lasting.FOR_NOW, capped=True
    )
    for doubtful in (
        captured("server-down", "qsub"),
        captured("server-frozen", "qsub"),
        Completed("qsub", 0, "Welcome\n", ""),
        Completed("qsub", -9, "", "qsub: Unknown queue"),
    ):
        assert isinstance(replies.submitted(doubtful, PBS), Unknown)


@pytest.mark.parametrize(
    ("status", "words", "lasting"),
    [
        (39, "would exceed per-user limit on resource ncpus in complex", Lasting.FOR_NOW),
        (173, "Queue is not enabled", Lasting.FOR_NOW),
        (174, "Access to queue is denied", Lasting.FOR_GOOD),
        (187, "Unknown resource: connection_timeout", Lasting.FOR_GOOD),
        (32, "would exceed your budget; temporarily closed, so try again", Lasting.FOR_GOOD),
        (32, "request rejected as filter hook 'h' got an alarm call.", Lasting.UNCLEAR),
    ],
)
def test_only_the_servers_own_verdict_counts(status, words, lasting):
    done = Completed("qsub", status, "", f"qsub: {words}\n")
    assert replies.submitted(done, PBS) == Refused(f"qsub: {words}", lasting, capped=False)


def test_a_jobs_nodes_are_hosts_and_not_vnodes():
    job = {"exec_host": "n1/0*2+n1/1*2+n2.east/0", "exec_vnode": "(n1[0]:ncpus=2)+(n1[1]:ncpus=2)"}
    assert queue.hosts(job) == ("n1", "n2.east")


def test_a_host_is_found_by_any_of_its_names_whatever_its_stale_vnodes():
    def vnode(name, state, mom, host):
        return block(name, {"Mom": mom, "state": state, "resources_available.host": host})

    text = (
        vnode("big", "free", "n1.east", "n1-ib")
        + vnode("big[0]", "Stale", "n1.east", "n1-ib")
        + vnode("other", "state-unknown,down", "n1.west", "w1")
    )
    survey = replies.survey(Completed("pbsnodes", 0, text, ""))
    assert {survey.find(name).health for name in ("big", "n1.east", "n1-ib")} == {Health.UP}
    assert {survey.find(name).health for name in ("other", "n1.west", "w1", "n1")} == {Health.DOWN}


def test_nodes_that_are_hidden_or_all_deleted_are_no_outage():
    def survey(words):
        return replies.survey(Completed("pbsnodes", 1, "", f"pbsnodes: {words}\n"))

    assert "Unauthorized" in survey("Unauthorized Request ").hidden
    assert survey("Server has no node list").find("n1").health is Health.UNKNOWN
    with pytest.raises(DriverError, match="cannot connect"):
        survey("cannot connect to server pbs01, error=15010")


def test_a_listing():
    jobs = dict(PBS.jobs(captured("listing", "-E -x 1.").stdout))
    assert list(jobs) == ["1.pbs01", "2.pbs01", "17.pbs01"]
    assert states.phase(jobs["1.pbs01"]) == (Phase.RUNNING, None)
    assert states.phase(jobs["17.pbs01"])[0] is Phase.BLOCKED
    assert replies.usage(jobs["1.pbs01"]) == Usage(0, 13 * 60 + 14, 7080 << 10)
    assert PBS.outcome(jobs["2.pbs01"], True).ending is Ending.COMPLETED


def test_wrapped_values_are_joined():
    wide, wrapped = (PBS.jobs(captured("wrapped", words).stdout) for words in ("-w", "-x 2"))
    assert wide == wrapped


def test_a_table_or_half_an_answer_is_not_a_listing():
    whole = captured("listing", "-E -x 1.").stdout
    for text in (whole[:1000], captured("history-off", "0.pbs01").stdout):
        with pytest.raises(DriverError, match="not whole"):
            PBS.jobs(text)


@pytest.mark.parametrize(
    ("file", "words", "denied"),
    [
        ("listing", "-E 2.", ["2.pbs01"]),
        ("listing", "9998", ["9999.pbs01"]),
        ("listing", "-w -x 1.", ["9999.pbs01"]),
        ("history-off", "-x 1.", []),
        ("server-down", "qstat", []),
    ],
)
def test_only_a_line_that_names_a_job_says_that_it_has_left(file, words, denied):
    assert re.findall(PBS.denial, captured(file, words).stderr) == denied


def test_endings():
    def flat(job):
        used = {f"resources_used.{k}": v for k, v in job.get("resources_used", {}).items()}
        return {key: str(value) for key, value in (job | used).items()}

    jobs = json.loads(captured("endings", "qstat").stdout)["Jobs"].values()
    ends = {job["Job_Name"]: PBS.outcome(flat(job), job["Job_Name"] != "bad-shell") for job in jobs}
    expected = {
        "exit-0": (Ending.COMPLETED, 0),
        "exit-3": (Ending.FAILED, 3),
        "self-kill": (Ending.FAILED, 137),
        "over-walltime": (Ending.TIME_LIMIT, None),
        "deleted-traps": (Ending.CANCELLED, None),
        "deleted-queued": (Ending.CANCELLED, None),
    }
    assert {name: (ends[name].ending, ends[name].exit_code) for name in expected} == expected
    assert ends["deleted-running"].message == "deleted by pbsuser@pbs01"
    assert "jobs_dir" in ends["bad-shell"].message
    assert ends["burns-cpu"].usage == Usage(2, 3, 8988 << 10)
    assert ends["exit-0"].usage.max_rss_bytes is None


def test_a_subjob_does_not_take_its_arrays_exit_status():
    fields = {"job_state": "X", "substate": "70", "comment": "Subjob finished", "Exit_status": "1"}
    assert PBS.outcome(fields, True) is None


@pytest.mark.parametrize(
    ("fields", "phase", "why"),
    [
        (
            {"comment": "Can Never Run: Insufficient amount of resource: ncpus (R: 9 A: 1 T: 1)"},
            Phase.BLOCKED,
            "Can Never Run: Insufficient amount of resource: ncpus",
        ),
        ({"comment": "Not Running: Queue not started."}, Phase.QUEUED, "Queue not started."),
        ({"Hold_Types": "u", "comment": "Job held by me on Fri"}, Phase.BLOCKED, "release it"),
        ({"job_state": "H", "Hold_Types": "s", "depend": "x"}, Phase.QUEUED, "another job"),
        ({"job_state": "H", "Hold_Types": "s", "comment": "too many"}, Phase.BLOCKED, "many)"),
        ({"job_state": "W"}, Phase.QUEUED, "has not come"),
        ({"job_state": "?"}, Phase.UNFAMILIAR, "'?'"),
    ],
)
def test_why_a_job_waits(fields, phase, why):
    found, words = states.phase({"job_state": "Q"} | fields)
    assert found is phase
    assert words.endswith(why)


def test_no_signal_is_sent_that_would_lose_the_job():
    def commands(owner, shell):
        row = Row(
            job="1",
            native_id="1.pbs01",
            owner=owner,
            token="t",
            progress=Progress.STARTED,
            facts={"Shell_Path_List": shell},
        )
        return controls.commands(Action(Verb.SIGNAL, signal="USR1"), row, PBS)

    assert commands("ann", "/jobs/shell") == [("qsig", "-s", "SIGUSR1")]
    for owner, shell, why in ("root", "/jobs/shell", "root's"), ("ann", "/bin/sh", "login shell"):
        with pytest.raises(ValueError, match=why):
            commands(owner, shell)


def test_whom_a_complaint_is_about():
    ids = ["9999.pbs01", "67.pbs01", "2.pbs01", "65.pbs01"]

    def failed(verb, file, words):
        return list(controls.failures(verb, captured(file, words), ids))

    assert failed(Verb.CANCEL, "controls", "qdel 9999.pbs01 67") == []
    assert failed(Verb.SUSPEND, "controls", "qsig") == ["65.pbs01"]
    assert failed(Verb.HOLD, "controls", "qhold") == ids
    assert failed(Verb.CANCEL, "server-down", "qdel") == ids
