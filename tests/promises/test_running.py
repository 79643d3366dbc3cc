"""Jobs run as they were asked to, and end with the truth."""

import json
import sys
from pathlib import Path

from tests.harness import alive

AWKWARD = "a b'c\"d $HOME $(id) `id` %j %% \\ *\nnext é 日本 😀 ;#"
REPORT = """import json, os, sys
print(json.dumps({"argv": sys.argv[1:], "cwd": os.getcwd(), "env": dict(os.environ),
                  "files": os.listdir(os.environ["JOBD_WORKDIR"])}))"""


def test_a_job_goes_through_its_states_and_leaves_a_full_record(anywhere):
    job = anywhere.submit("echo out; echo err >&2; touch made", name="first", labels={"a": "b"})
    view = anywhere.ended(job)

    assert (view["state"], view["exit_code"], view["reason"]) == ("succeeded", 0, None)
    assert (view["name"], view["labels"], view["attempt"]) == ("first", {"a": "b"}, 1)
    assert view["submitted_at"] <= view["started_at"] <= view["ended_at"]
    assert view["host"]
    assert view["usage"]["wall_seconds"] is not None
    assert view["usage"]["cpu_seconds"] is not None
    assert (Path(view["workdir"]) / "made").exists()
    assert (anywhere.logs(job), anywhere.logs(job, "stderr")) == ("out\n", "err\n")
    states = [state for state in anywhere.states(job) if state != "queued"]
    assert states == ["waiting", "submitting", "running", "finishing", "succeeded"]


def test_awkward_text_arrives_unchanged(anywhere):
    folder = anywhere.root / AWKWARD
    folder.mkdir()
    (folder / AWKWARD).write_text("input")
    arguments = [AWKWARD, "", "-n", "--", "x=y"]

    job = anywhere.jobd(
        "submit", "--name", AWKWARD, "--env", f"GIVEN={AWKWARD}", "--label", f"l={AWKWARD}",
        "--stdout", f"{AWKWARD}.out", "--input", AWKWARD, "--",
        sys.executable, "-c", REPORT, *arguments,
        cwd=folder, env=anywhere.env | {"INHERITED": AWKWARD, "BASH_FUNC_module%%": "() { :\n}"},
    ).stdout.strip()  # fmt: skip
    view = anywhere.ended(job)

    assert view["state"] == "succeeded", view
    assert (view["name"], view["labels"]) == (AWKWARD, {"l": AWKWARD})
    seen = json.loads((folder / f"{AWKWARD}.out").read_text())
    assert (seen["argv"], seen["cwd"], seen["files"]) == (arguments, str(folder), [AWKWARD])
    assert seen["env"]["GIVEN"] == seen["env"]["INHERITED"] == AWKWARD
    assert seen["env"]["BASH_FUNC_module%%"] == "() { :\n}"
    assert (seen["env"]["JOBD_ID"], seen["env"]["JOBD_ATTEMPT"]) == (job, "1")
    assert seen["env"]["JOBD_WORKDIR"] == view["workdir"]
    assert Path(seen["env"]["JOBD_DIR"], ".EXITED").exists()
    assert Path(seen["env"]["JOBD_ATTRS"]).parent.is_dir()


def test_an_awkward_jobs_dir_works(anywhere):
    anywhere.stop()
    moved = anywhere.root / "jobs é 'q' \"$x\" %j"
    Path(anywhere.settings["jobs_dir"]).rename(moved)
    anywhere.settings["jobs_dir"] = moved
    anywhere.start()

    job = anywhere.submit(script="#!/bin/sh\npwd")
    view = anywhere.ended(job)
    assert view["state"] == "succeeded", view
    assert anywhere.logs(job) == view["workdir"] + "\n"


def test_an_array_makes_ordinary_jobs(anywhere):
    jobs = anywhere.submit("echo $JOBD_INDEX; exit $((JOBD_INDEX == 30))", array="10-50:20")
    views = [anywhere.ended(job) for job in jobs]
    assert [(view["index"], view["state"]) for view in views] == [
        (10, "succeeded"),
        (30, "failed"),
        (50, "succeeded"),
    ]
    assert [anywhere.logs(job) for job in jobs] == ["10\n", "30\n", "50\n"]


def test_each_kind_of_failure_names_its_cause(anywhere):
    root = anywhere.root
    expected = {
        anywhere.submit("exit 99"): ("exit", 99, "code 99"),
        anywhere.submit("exit 100"): ("exit", 100, "code 100"),
        anywhere.submit("kill -SEGV $$"): ("signal", None, "SIGSEGV"),
        anywhere.submit('echo no licence >"$JOBD_DIR/.FAILED"'): ("exit", 0, "no licence"),
        anywhere.submit(command=["no-such-program"]): ("exit", 127, "no-such-program"),
        anywhere.submit("true", cwd=f"{root}/nowhere"): ("exit", 127, "nowhere"),
        anywhere.submit("true", inputs=[f"{root}/no-input"]): ("rejected", None, "no-input"),
    }
    for job, (reason, code, words) in expected.items():
        view = anywhere.ended(job)
        assert (view["state"], view["reason"], view["exit_code"]) == ("failed", reason, code), view
        assert words in view["message"]


def test_what_a_job_leaves_behind_is_ended_before_it_counts_as_done(anywhere):
    job = anywhere.submit("(setsid sleep 600 & echo $!)")
    assert anywhere.ended(job)["state"] == "succeeded"
    assert not alive(int(anywhere.logs(job)))
