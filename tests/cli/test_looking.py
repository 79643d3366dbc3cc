"""`list`, `show`, `history`, `logs` and `events`."""

import json

import pytest

from tests.cli.support import Terminal, gated, label, ready

HOSTILE = "\x1b]0;x\x07[red]:smile:\n\x9b"
SPELLED_OUT = r"\x1b]0;x\x07[red]:smile:\n\x9b"


def first_column(done):
    return [int(line.split()[0]) for line in done.stdout.splitlines()[1:]]


def test_list_hides_ended_jobs_until_asked(shared, tag, tmp_path):
    ended = shared.ended(shared.submit("true", labels=tag))["id"]
    assert "--all" in shared.jobd("list", label(tag)).stderr
    live = ready(shared, gated(tmp_path / "go"), labels=tag)
    assert first_column(shared.jobd("list", label(tag))) == [live]
    assert first_column(shared.jobd("list", label(tag), "--all", "--since", "1h")) == [ended, live]
    assert first_column(shared.jobd("list", label(tag), "--state", "Failed,succeeded")) == [ended]
    assert first_column(shared.jobd("list", ended)) == [ended]
    (tmp_path / "go").touch()


def test_long_lists_are_paged_and_a_closed_pipe_is_no_error(unstarted):
    daemon = unstarted.start()
    daemon.jobd("submit", "--array", "1-2100%1", "sleep", "600")
    assert first_column(daemon.jobd("list")) == list(range(1, 2101))
    odd = list(range(1, 2101, 2))
    chosen = json.loads(daemon.jobd("list", "--json", *reversed(odd)).stdout)
    assert [job["id"] for job in chosen] == odd
    numbers = [int(line.split()[0]) for line in daemon.jobd("events").stdout.splitlines()]
    assert numbers[:2100] == list(range(1, 2101))

    with daemon.spawn("list", "--json") as listing:
        listing.stdout.close()
        assert (listing.stderr.read(), listing.wait()) == ("", 141)


def test_piped_output_is_aligned_and_whole(shared, tag):
    for name in ("n" * 300, "日本"):
        shared.ended(shared.submit("true", name=name, labels=tag))
    heading, long, wide = shared.jobd("list", "--all", label(tag)).stdout.splitlines()
    assert "n" * 300 in long
    assert heading.index("STATE") == long.index("succeeded") == wide.index("succeeded") + 2


@pytest.mark.parametrize("command", ["list", "show", "wait", "history", "events"])
def test_users_text_stays_text(shared, tmp_path, command):
    job = ready(shared, gated(tmp_path / "never"), name=HOSTILE, labels={HOSTILE: HOSTILE})
    shared.act(job, "cancel", message=HOSTILE)
    shared.ended(job)
    piped = shared.jobd(command, job, status=None)
    terminal = Terminal(shared, command, job, columns=200)
    terminal.finish()
    for text in (piped.stdout + piped.stderr, terminal.text):
        assert SPELLED_OUT in text
        assert not set(text) & set("\x1b\x07\x9b")


def test_a_terminal_gets_colour_and_a_table_that_fits(shared):
    job = shared.ended(shared.submit("exit 1", name="n" * 300 + "-end"))["id"]
    terminal = Terminal(shared, "list", job, columns=80)
    assert terminal.finish() == 0
    assert b"\x1b[31mfailed" in terminal.raw
    assert "n-end" in terminal.text
    assert max(map(len, terminal.text.splitlines())) <= 80


def test_json_is_what_the_api_says(shared):
    job = shared.ended(shared.submit("true"))
    history = shared.history(job["id"])
    assert json.loads(shared.jobd("show", "--json", job["id"]).stdout) == job
    assert json.loads(shared.jobd("history", "--json", job["id"]).stdout) == history
    lines = shared.jobd("events", "--json", "--after", history[0]["seq"], job["id"]).stdout
    assert [json.loads(line) for line in lines.splitlines()] == history[1:]


def test_a_filter_may_hold_any_character(shared):
    name = "a&b=c%20 +é#?"
    job = shared.submit("true", name=name, labels={"k": name})
    assert first_column(shared.jobd("list", "-a", "--name", name, "--label", f"k={name}")) == [job]


def test_logs_prints_either_stream_and_follows_to_the_end(shared, tmp_path):
    job = ready(shared, gated(tmp_path / "go", before="echo oops >&2", after="printf last"))
    assert shared.jobd("logs", "--stderr", job).stdout == "oops\n"
    following = shared.spawn("logs", "-f", job)
    assert following.stdout.readline() == "ready\n"
    (tmp_path / "go").touch()
    assert (following.communicate()[0], following.returncode) == ("last", 0)
