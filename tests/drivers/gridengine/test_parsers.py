"""What Grid Engine 8.1.9 printed, read without it."""

import math
import re
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from jobd.drivers.contract import DriverError, Ending, Lasting, Phase, Stray, Unknown
from jobd.drivers.gridengine import accounting, jobs, marks, queue, replies, site, states
from jobd.drivers.rows import Sought
from jobd.host.commands import Completed
from tests.drivers.captures import read_capture


def capture(name, old="", new=""):
    done = read_capture(Path(__file__).with_name("captures") / f"{name}.txt", "q")
    return replace(done, stdout=done.stdout.replace(old, new))


def test_qsub_gives_the_id_of_a_job_or_of_an_array():
    assert replies.submitted(capture("submit-ok")) == capture("submit-ok").stdout.strip()
    assert replies.submitted(capture("submit-array")) == "26"


def test_what_qsub_says_besides_the_id_is_a_warning():
    said = (
        'quota low\nwarning: no suitable queues\nYour job-array 3.1-4:3 ("a") has been submitted\n'
    )
    done = Completed("qsub", 0, said, "")
    assert replies.submitted(done) == "3"
    assert replies.warning(done) == "quota low; warning: no suitable queues"
    assert replies.warning(capture("submit-array")) is None


@pytest.mark.parametrize(
    "name", ["bad-option", "bad-pe", "bad-queue", "bad-resource", "unsatisfiable-w-e"]
)
def test_a_bad_request_is_refused_for_good(name):
    assert replies.submitted(capture(f"submit-{name}")).lasting is Lasting.FOR_GOOD


def test_an_outage_refuses_nothing_for_good():
    for name in ("outage-down-qsub", "outage-frozen-qsub"):
        assert isinstance(replies.submitted(capture(name)), Unknown)
    assert replies.submitted(capture("outage-bad-cell")).lasting is Lasting.FOR_NOW


@pytest.mark.parametrize(
    ("words", "lasting", "capped"),
    [
        ("job rejected: only 2 jobs are allowed per cluster", Lasting.FOR_NOW, False),
        ("Add a project and try again", Lasting.UNCLEAR, False),
        ("rejected: come back later", Lasting.UNCLEAR, False),
        ("JSV temporarily rejected job", Lasting.FOR_NOW, False),
    ],
)
def test_only_grid_engines_own_words_make_a_job_wait_for_ever(words, lasting, capped):
    answer = replies.submitted(Completed("qsub", 1, "", f"Unable to run job: {words}\nExiting.\n"))
    assert (answer.lasting, answer.capped) == (lasting, capped)


def test_a_control_fails_by_its_words_and_not_by_its_status():
    for name in ("cancel-mixed", "cancel-again", "control-clear-error"):
        replies.acted(capture(name))
    for name, words in (
        ("cancel-not-owner", "privileges"),
        ("user-raise-priority", "must be operator"),
        ("outage-down-qdel", "unable to send"),
    ):
        with pytest.raises(DriverError, match=words):
            replies.acted(capture(name))


@pytest.mark.parametrize(
    ("phase", "words"),
    [
        (Phase.QUEUED, "qw Rq"),
        (Phase.BLOCKED, "hqw Eqw Ehqw hRwq"),
        (Phase.RUNNING, "t r hr Rr"),
        (Phase.SUSPENDED, "s S T RtS"),
        (Phase.LEAVING, "dr ds dRr"),
        (Phase.UNFAMILIAR, "Pr R"),
    ],
)
def test_a_state_is_a_set_of_letters(phase, words):
    assert {states.phase(state)[0] for state in words.split()} == {phase}


def test_folded_tasks_are_found_by_token_id_and_owner():
    known = marks.Marks()
    known.note("26", marks.Mark("root", "array", "ab1", checked=True))
    listed = known.applied(queue.read_rows(capture("status-array-folded-xml")))
    tasks = [Sought("ab1", "root", slot, "26", False, True, False) for slot in range(6)]
    found = [[row.facts.state for row in listed.of(task)] for task in tasks]
    assert found == [["r"], ["r"], ["qw"], ["qw"], ["qw"], []]
    [unsure] = listed.of(tasks[3]._replace(job=None, any_copy=True, in_array=None))
    assert unsure.native_id == "26.4"
    for change in ({"owner": "nobody"}, {"token": "ab2"}, {"job": "27"}):
        assert listed.of(tasks[0]._replace(**change)) == []
    assert listed.strays({"26.3", "26.4"}, {"root"}, {}) == [Stray("ab1", 4, "26.5")]


def test_a_listing_that_is_not_whole_proves_nothing():
    with pytest.raises(DriverError):
        queue.read_rows(capture("status-array-folded-xml", "</job_info>"))
    assert queue.read_rows(capture("status-array-folded-xml", "<state>s</state>")).doubt


def test_a_lookup_tells_an_outage_from_an_absence_though_both_exit_0():
    assert jobs.read_jobs(capture("status-unknown-alone-xml"), "ab") == []
    with pytest.raises(DriverError, match="unable to send message"):
        jobs.read_jobs(capture("outage-down-qstat-j-xml"), "ab")


def test_the_broken_xml_of_a_restarted_master_is_understood():
    array, lone = jobs.read_jobs(capture("status-after-restart-xml", ">b<", ">jobd-ab1<"), "ab")
    assert (array.id, list(array.tasks), array.resources) == ("1", [1, 2], ("h_rt=99",))
    assert (lone.token, list(lone.tasks)) == ("ab1", [1])


def test_native_fields_leave_out_the_environment_and_other_tasks():
    text = capture("status-error-detail").stdout
    fields = jobs.native_fields(text, 1)
    assert (fields["job_name"], fields["cwd"]) == ("bad-output", "/srv/jobs/sge")
    assert "can't open output file" in fields["error reason"]
    assert not {"env_list", "sge_o_path"} & fields.keys()
    assert "error reason" not in jobs.native_fields(text, 2)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ok", (Ending.COMPLETED, 0, None)),
        ("exit3", (Ending.FAILED, 3, None)),
        ("segv", (Ending.FAILED, None, 11)),
        ("timeout", (Ending.TIME_LIMIT, None, 9)),
        ("bad-output", (Ending.FAILED, None, None)),  # Its exit status reads 0.
    ],
)
def test_accounting_explains_an_end(name, expected):
    [outcome] = accounting.records(capture(f"acct-{name}"), {}).values()
    assert (outcome.ending, outcome.exit_code, outcome.signal) == expected


def test_the_limit_that_was_reached_is_told_by_the_figures():
    for limit, ending in (("3M", Ending.OUT_OF_MEMORY), ("1G", Ending.TIME_LIMIT)):
        done = capture("acct-timeout", "h_rt=3", f"h_rt=3,h_vmem={limit}")
        assert accounting.records(done, {})["13", "root", "timeout"].ending is ending


def test_the_record_of_an_earlier_job_with_the_same_id_and_name_is_not_believed():
    done, key = capture("acct-exit3"), ("4", "root", "exit3")
    sent_at = time.mktime(time.strptime(re.search("qsub_time +(.*)", done.stdout)[1].strip()))
    assert key in accounting.records(done, {key: sent_at + 5})
    assert accounting.records(done, {key: sent_at + 86400}) == {}


def test_peak_memory_is_corrected_for_its_wrong_unit():
    usage = accounting.records(capture("acct-exit3"), {})["4", "root", "exit3"].usage
    assert (usage.cpu_seconds, usage.wall_seconds) == (0.368, 3)
    assert usage.max_rss_bytes == pytest.approx(105724 * 1024, rel=1e-4)
    assert accounting.records(capture("acct-unknown"), {}) == {}


@pytest.mark.parametrize(("letters", "state"), [("", "up"), ("d", "drained"), ("adu", "down")])
def test_a_node_is_as_its_queues_are(letters, state):
    [node] = site.read_nodes(capture("nodes-xml", "'state_string'>", f"'state_string'>{letters}"))
    assert (node.name, node.state, node.cpus, node.queues) == ("localhost", state, 2, ("all.q",))


def test_the_site_is_read_from_folded_lines():
    configuration = "reporting_params accounting=true \\\n   flush_time=00:00:15\nmax_aj_tasks 9\n"
    queues = "qname a\nnotify 00:01:00\nqname b\nnotify 00:00:20,[big=00:05:00]\n"
    assert site.read_site(configuration, queues) == site.Site(9, 20, 30.5, {"a": None, "b": None})
    off = configuration.replace("true", "false")
    assert site.read_site(off, queues).accounting_lag == math.inf
