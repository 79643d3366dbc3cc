"""Columns, sorting, attributes and `list --watch`."""

import json
from pathlib import Path

from jobd.cli import columns
from tests.cli.support import Terminal, gated, label, ready


def test_columns_and_sorting(shared, tag):
    sizes = {"a": "512M", "b": None, "c": "1G", "d": "512M"}
    for rank, (name, memory) in enumerate(sizes.items()):
        labels = tag | {"rank": str(11 - rank)}
        shared.submit("true", hold=True, name=name, memory=memory, account=name, labels=labels)

    def listed(*words):
        return shared.jobd("list", label(tag), *words).stdout.split()

    assert listed("--columns", "name,memory", "--sort", "-memory,-name") == (
        ["NAME", "MEMORY", "c", "1G", "d", "512M", "a", "512M", "b", "-"]
    )
    assert listed("--columns", "label:rank", "--sort", "label:rank")[1:] == ["8", "9", "10", "11"]
    assert listed("--columns", "name", "--account", "c") == ["NAME", "c"]
    jobs = json.loads(shared.jobd("list", label(tag), "--json", "--sort=-name").stdout)
    assert [job["name"] for job in jobs] == list("dcba")


def test_every_column_is_documented_and_fits_any_terminal(shared, tag):
    manual = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
    assert [name for name in columns.NAMES if f"`{name}`" not in manual] == []
    shared.ended(shared.submit("true", memory="1G", time_limit="1h", labels=tag))
    shared.submit("true", hold=True, labels=tag)
    every = ",".join(columns.NAMES)
    terminal = Terminal(
        shared, "list", "-a", label(tag), "--columns", every, "--sort", every, columns=60
    )
    assert terminal.finish() == 0
    assert terminal.text.split()[: len(columns.NAMES)] == every.upper().split(",")


def test_attributes_show_everywhere(shared, tmp_path):
    publish = r"printf 'progress=42.5\nframe=17\n' > $JOBD_ATTRS"
    job = ready(shared, gated(tmp_path / "go", before=publish))
    shared.reach(job, attrs={"progress": "42.5", "frame": "17"})
    assert shared.jobd("list", job).stdout.split()[-2:] == ["42%", "frame=17"]
    assert "42.5%" in shared.jobd("show", job).stdout
    for command in ("history", "events"):
        assert "frame=17" in shared.jobd(command, job).stdout
    (tmp_path / "go").touch()


def test_watch_puts_running_jobs_first_and_rides_out_a_restart(daemon, tmp_path):
    daemon.jobd("submit", "--hold", "--array", "1-1500", "true")
    job = ready(daemon, gated(tmp_path / "go"), name="[red]\x1b[2J")
    terminal = Terminal(daemon, "list", "--watch")
    try:
        for text in (
            "1,501 jobs  1,500 held  1 running",
            r"[red]\x1b[2J",
            "user-hold",
            "1,465 more",
        ):
            terminal.expect(text)
        daemon.kill()
        terminal.expect("still trying")
        daemon.start().act(job, "modify", attrs={"progress": "30"})
        terminal.expect("━━━───────  30%")
    finally:
        terminal.process.terminate()
    assert terminal.finish() == 130
    assert b"\x1b[?1049l" in terminal.raw  # The earlier screen is back.
