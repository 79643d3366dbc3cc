"""Seeing what happened: failures, many jobs' output, folded lists and hints."""

import json
import os

import pytest

from jobd.cli.terminal import Pace
from jobd.jobdirs import logs, markerfiles
from tests.cli.support import Terminal, answered, gated, label, ready
from tests.harness import LOCAL, until

SWEEP = r"""echo "one $JOBD_INDEX"; printf "two $JOBD_INDEX"
case $JOBD_INDEX in
    1|2|4) printf 'trace %s\n10%%\rbad \033[2Jrate \377\n\n' $JOBD_INDEX >&2; exit 1;;
    5) exit 3;;
esac"""
LAST_LINE = r"  | bad \x1b[2Jrate \xff"


def ended(daemon, shell, **spec):
    ids = daemon.submit(shell, **spec)
    return [daemon.ended(job)["id"] for job in (ids if isinstance(ids, list) else [ids])]


def on_a_terminal(daemon, *words):
    terminal = Terminal(daemon, *words)
    terminal.finish()
    return terminal.text


@pytest.fixture(scope="session")
def sweep(shared):
    return ended(shared, SWEEP, array="1-5", name="sweep", labels={"test": "seeing"})


def test_failures_are_grouped_with_ids_for_other_commands(shared, sweep):
    ids = f"{sweep[0]}-{sweep[1]},{sweep[3]}"
    assert shared.jobd("failures", "--label", "test=seeing").stdout.splitlines() == [
        "3 failed (exit): it exited with code 1",
        LAST_LINE,
        f"  ids: {ids}",
        "",
        "1 failed (exit): it exited with code 3",
        f"  ids: {sweep[4]}",
    ]
    [group] = json.loads(shared.jobd("failures", "--json", ids).stdout)
    assert (group["count"], group["ids"], group["exit_code"]) == (3, ids, 1)
    assert group["last_line"] == "bad \x1b[2Jrate \\xff"
    assert "no failed jobs" in shared.jobd("failures", sweep[2]).stderr
    assert "no job 999999" in shared.jobd("failures", 999999, status=1).stderr


def test_lines_that_differ_only_in_numbers_are_one_group(shared, tag):
    shell = '[ $JOBD_INDEX = 11 ] && echo "bad data" >&2 || echo "no out/S$JOBD_INDEX" >&2; exit 1'
    first, second, third = ended(shared, shell, array="9-11", labels=tag)
    assert shared.jobd("failures", label(tag)).stdout.splitlines() == [
        "2 failed (exit): it exited with code 1",
        "  | no out/S9",
        "  and the same line with other numbers",
        f"  ids: {first}-{second}",
        "",
        "1 failed (exit): it exited with code 1",
        "  | bad data",
        f"  ids: {third}",
    ]


def test_only_an_unfiltered_list_warns_of_old_failures(shared, sweep):
    assert "some may be old" in shared.jobd("failures").stderr
    assert shared.jobd("failures", *sweep).stderr == shared.jobd("failures", "--json").stderr == ""


def test_the_next_steps_that_show_names_work(shared, tmp_path):
    (data := tmp_path / "data").write_text("bad")
    spec = {"scratch": True, "inputs": [str(data)], "collect_to": str(tmp_path), "creates": ["a"]}
    [job] = ended(shared, "grep -q good data && touch b", **spec)
    assert f"`jobd retry --refresh {job}`" in shared.jobd("show", job).stdout
    data.write_text("good")
    shared.jobd("retry", "--refresh", job)
    assert shared.ended(job)["reason"] == "missing-output"
    assert f"`jobd fetch {job} . --to DIR`" in shared.jobd("show", job).stdout
    shared.jobd("fetch", job, ".", "--to", tmp_path / "left")
    assert (tmp_path / "left/b").exists()


def test_joined_streams_and_unreadable_files(shared, tag, tmp_path):
    both, lost = str(tmp_path / "both"), str(tmp_path / "lost")
    ended(shared, "echo out; echo joined >&2; exit 1", stdout=both, stderr=both, labels=tag)
    ended(shared, "exit 1", stderr=lost, labels=tag)
    os.remove(lost)
    os.mkfifo(lost)
    joined, unread = json.loads(shared.jobd("failures", "--json", label(tag)).stdout)
    assert (joined["last_line"], unread["last_line"]) == ("joined", None)
    assert "not a regular file" in unread["unreadable"]
    done = shared.jobd("logs", "--stderr", label(tag), status=1)
    assert done.stdout == "out\njoined\n"
    assert "not a regular file" in done.stderr


def test_a_failure_that_was_run_again_is_left_out_unless_named(shared, tag, tmp_path):
    spec = {"array": "1-2", "labels": tag, "resume": True}
    shell = f"[ -e {tmp_path}/$JOBD_INDEX ]"
    first = ended(shared, shell, **spec)
    (tmp_path / "1").touch()
    second = ended(shared, shell, **spec)

    def failed(*words):
        return [
            each["ids"] for each in json.loads(shared.jobd("failures", "--json", *words).stdout)
        ]

    assert failed(label(tag)) == [str(second[1])]
    assert failed(*first) == [f"{first[0]}-{first[1]}"]


def test_wait_and_show_give_the_last_errors_but_no_view_does(shared, sweep):
    lines = ["  | trace 1", "  | 10%", LAST_LINE]
    assert shared.jobd("wait", sweep[0], status=1).stderr.splitlines()[1:] == lines
    assert shared.jobd("show", sweep[0]).stdout.splitlines()[-3:] == lines
    assert shared.jobd("wait", *sweep, status=1).stderr.count(LAST_LINE) == 3
    for command in ("show", "wait", "history"):
        assert "trace 1" not in shared.jobd(command, "--json", sweep[0], status=None).stdout


def test_show_names_results_and_what_must_fail(shared, sweep, tmp_path):
    spec = {"creates": ["out.{id}"], "collect_to": str(tmp_path), "after_failure": str(sweep[0])}
    job = shared.submit("true", hold=True, scratch=True, **spec)
    lines = {" ".join(line.split()) for line in shared.jobd("show", job).stdout.splitlines()}
    assert {f"creates out.{job}", f"collect to {tmp_path}", f"after failure {sweep[0]}"} <= lines


def test_logs_of_many_jobs(shared, sweep):
    a, b = sweep[:2]
    assert shared.jobd("logs", b, a).stdout == "one 1\ntwo 1one 2\ntwo 2"
    assert shared.jobd("logs", "--tag", a).stdout == f"{a}\tone 1\n{a}\ttwo 1\n"
    tails = shared.jobd("logs", "--tag", "--tail", 1, "--label", "test=seeing").stdout
    assert tails == "".join(f"{job}\ttwo {n}\n" for n, job in enumerate(sweep, 1))
    assert "one job" in shared.jobd("logs", "-f", a, b, status=2).stderr
    assert "no attempt 2" in shared.jobd("logs", "--attempt", 2, a, b, status=1).stderr


def test_a_long_tail_of_a_huge_file_and_following_from_it(shared, tmp_path):
    before = "truncate -s 1T $OUT; seq 30000 >> $OUT; exec >> $OUT"
    out = str(tmp_path / "out")
    job = shared.submit(gated(tmp_path / "go", before, "echo last"), stdout=out, env={"OUT": out})
    shared.reach(job, state="running")
    until(lambda: os.path.exists(out) and os.path.getsize(out) == 2**40 + 168_900)
    wanted = [*map(str, range(10_002, 30_001)), "ready"]
    assert shared.jobd("logs", "--tail", 20_000, job).stdout.splitlines() == wanted
    following = shared.spawn("logs", "-f", "--tail", 1, job)
    assert following.stdout.readline() == "ready\n"
    (tmp_path / "go").touch()
    assert following.communicate()[0] == "last\n"


@pytest.mark.parametrize("text", [b"", b"\n", b"a", b"a\nb", b"a\n\nbcdef\n\n", b"abc\nd\ne\n"])
def test_a_tail_is_the_last_lines_wherever_blocks_end(tmp_path, monkeypatch, text):
    monkeypatch.setattr(logs, "_BLOCK", 2)
    (tmp_path / "log").write_bytes(text)
    file = logs.File(str(tmp_path / "log"), str(tmp_path), "stdout", False, False)
    lines = text.splitlines(keepends=True)
    for count in range(6):
        [part] = logs.read_parts([file], count, None, 100)
        assert part.data == b"".join(lines[max(0, len(lines) - count) :])


def test_a_tail_that_a_cache_may_hide_is_not_taken_for_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "_is_on_a_network_mount", lambda path: True)
    markerfiles.write_exit(str(tmp_path), {"code": 1, "stderr_bytes": 9})
    (tmp_path / "log").write_text("old\n")
    file = logs.File(str(tmp_path / "log"), str(tmp_path), "stderr", False, True)
    assert logs.read_parts([file], 1, None, 100) == [logs.Short(4, 9)]


def test_a_terminal_folds_a_submission(shared, tag):
    jobs = shared.submit("true", array="1-4", hold=True, name="fold", labels=tag)
    shared.submit("true", hold=True, name="alone", labels=tag)
    shared.act(jobs[1], "release")
    shared.ended(jobs[1])
    _, folded, alone, _ = on_a_terminal(shared, "list", label(tag)).splitlines()
    assert folded.split()[:3] == [f"{jobs[0]}-{jobs[3]}", "fold", "held"]
    assert "━━────────  25%  3 held, 1 succeeded" in folded
    assert "alone" in alone
    assert on_a_terminal(shared, "list", "--unfold", label(tag)).count("fold[") == 3
    assert shared.jobd("list", label(tag)).stdout.count("fold[") == 3
    page = shared.api("GET", f"/v1/batches?label=test={tag['test']}&state=held&limit=1")
    assert [each["ids"] for each in page["batches"]] == [f"{jobs[0]},{jobs[2]}-{jobs[3]}"]
    page = shared.api("GET", f"/v1/batches?label=test={tag['test']}&after={page['next']}")
    assert [each["name"] for each in page["batches"]] == ["alone"]


def test_an_ended_submission_is_listed_only_with_all(shared, sweep):
    assert "no unfinished jobs" in on_a_terminal(shared, "list", "--label", "test=seeing")
    assert "100%  1 succeeded, 4 failed" in on_a_terminal(shared, "list", "-a", "--name", "sweep")


def test_an_older_daemon_is_named(unstarted):
    body = json.dumps({"error": {"code": "not-found", "message": "there is no route /v1/failures"}})
    reply = f"HTTP/1.1 404 Not Found\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    assert "older than this client" in answered(unstarted, ["failures"], reply).stderr


def test_the_pace_gives_a_rate_and_the_time_left():
    pace = Pace()
    assert pace.describe(0, 10, 100) == ""
    assert pace.describe(60, 40, 100) == "30/min, about 2m left"
    assert pace.describe(61, 5, 100) == ""


def test_a_run_behind_a_sweep_is_told_how_to_pass_it(make_daemon, tmp_path):
    daemon = make_daemon(backends={"here": LOCAL | {"cpus": 1}}).start()
    ready(daemon, gated(tmp_path / "go"))
    sweep = daemon.submit("sleep 600", array="1-3", priority=4)
    waiting = Terminal(daemon, "wait", f"1-{sweep[-1]}")
    running = Terminal(daemon, "run", "echo", "through")
    running.expect(f"`jobd modify {sweep[-1] + 1} --priority 5`")
    waiting.expect("0/4")
    daemon.jobd("modify", sweep[-1] + 1, "--priority", 5)
    until(lambda: daemon.states(sweep[-1] + 1).count("queued") == 2)  # It is sent anew.
    (tmp_path / "go").touch()
    assert running.finish() == 0
    waiting.expect(" left")
    daemon.jobd("cancel", *sweep)
    assert waiting.finish() == 1
