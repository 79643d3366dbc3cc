import json
import os
import socket

import pytest

from jobd.wire.files import view_of_files
from tests.cli.support import label, ok
from tests.harness import LOCAL, asked

AWKWARD = ["two words", "'\"", "$HOME", "100%", "a\nb", "zażółć 日本", "", "--", "--name"]


def output(daemon, *args, **options):
    job = int(daemon.jobd("submit", *args, **options).stdout)
    assert daemon.ended(job)["state"] == "succeeded"
    return daemon.logs(job)


def test_arguments_arrive_unchanged_without_a_double_dash(shared):
    assert output(shared, "printf", "%s|", *AWKWARD) == "".join(f"{word}|" for word in AWKWARD)


def test_a_job_has_the_callers_directory_and_environment(shared, tmp_path):
    env = shared.env | {"MINE": "a=b c", "BOTH": "inherited"}
    shell = 'pwd; echo "$MINE" "$BOTH"'
    text = output(shared, "--env", "BOTH=given", "--", "sh", "-c", shell, cwd=tmp_path, env=env)
    assert text == f"{tmp_path}\na=b c given\n"


def test_python_adds_nothing_to_the_environment(shared):
    env = {name: value for name, value in shared.env.items() if name != "LANG"}
    assert "LC_CTYPE" not in output(shared, "env", env=env)


def test_options_become_the_spec(shared):
    options = "--name n --priority -5 --cpus 2 --memory 64M --time-limit 1h --label a=b=c --keep"
    job = json.loads(shared.jobd("submit", "--json", *options.split(), "true").stdout)
    assert (job["name"], job["priority"], job["keep"]) == ("n", -5, True)
    assert job["labels"] == {"a": "b=c"}
    assert asked(job) == {"cpus": 2, "memory_bytes": 64 << 20, "time_limit_seconds": 3600}


def test_a_native_option_reaches_the_daemon_as_typed(shared):
    refused = shared.jobd("submit", "--native", "--qos=high", "true", status=1)
    assert "no backend can run this job" in refused.stderr


def test_relative_paths_start_at_the_caller_and_follow_links(shared, tmp_path):
    (tmp_path / "real" / "sub").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real/sub")
    options = ["--array", "3-4", "--cwd", "link/..", "--stdout", "%j-{index}.out"]
    ids = shared.jobd("submit", *options, "pwd", "-P", cwd=tmp_path).stdout.strip()
    shared.jobd("wait", ids)
    written = {path.name: path.read_text() for path in tmp_path.glob("*.out")}
    assert written == dict.fromkeys(["%j-3.out", "%j-4.out"], f"{tmp_path}/real\n")


@pytest.mark.parametrize("name", ["{id}", "a{env:HOME}"])
def test_the_callers_directory_is_not_taken_for_a_pattern(shared, tmp_path, name):
    (here := tmp_path / name).mkdir()
    (here / "data").write_text("read")
    options = ["--stdout", "{id}.{{id}}.{{env:HOME}}", "--input", "data"]
    job = shared.jobd("submit", *options, "cat", "data", cwd=here).stdout.strip()
    shared.jobd("wait", job)
    assert (here / f"{job}.{{id}}.{{env:HOME}}").read_text() == shared.logs(job) == "read"
    assert shared.jobd("run", "pwd", cwd=here).stdout == f"{here}\n"


def test_scratch_takes_inputs_and_keeps_relative_output_inside(shared, tmp_path):
    (tmp_path / "data").write_text("copied")
    options = ["--scratch", "--input", "data", "--stdout", "out", "--json"]
    job = json.loads(shared.jobd("submit", *options, "cat", "data", cwd=tmp_path).stdout)
    assert shared.ended(job["id"])["stdout"] == f"{job['workdir']}/out"
    assert shared.logs(job["id"]) == "copied"


@pytest.mark.parametrize("option", ["--input", "--cwd", "--script", "--from"])
def test_a_missing_path_is_refused_before_a_daemon_is_needed(unstarted, option):
    program = [] if option == "--from" else ["true"]
    assert "nowhere" in unstarted.jobd("submit", option, "nowhere", *program, status=2).stderr


def test_bytes_that_are_not_utf8_are_refused_or_left_out(shared):
    odd = os.fsdecode(b"caf\xe9")
    assert r"'caf\xe9' is not valid UTF-8" in shared.jobd("submit", "echo", odd, status=2).stderr
    done = shared.jobd("submit", "true", env=shared.env | {"ODD": odd})
    assert "leaving out the variable ODD" in done.stderr


def test_a_key_gives_the_same_job_until_the_spec_changes(shared):
    first = shared.jobd("submit", "--key", "once", "true").stdout
    assert shared.jobd("submit", "--key", "once", "true").stdout == first
    assert "'once'" in shared.jobd("submit", "--key", "once", "false", status=1).stderr


def test_a_dry_run_shows_the_plan_and_stores_nothing(shared, tag):
    done = shared.jobd("submit", "--dry-run", label(tag), "--array", "1-3", "echo", "a b")
    assert {"jobs     3", "command  echo 'a b'"} <= set(done.stdout.splitlines())
    assert shared.jobd("list", "--all", "--json", label(tag)).stdout == "[]\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_script_from_windows_runs(shared, tmp_path, encoding):
    script = tmp_path / "greet.sh"
    script.write_bytes('#!/bin/sh\r\necho "é $1"\r\n'.encode(encoding))
    done = shared.jobd("submit", "--script", script, "--", "there")
    assert done.stderr.startswith("jobd: ")
    assert "DOS" in done.stderr
    assert shared.ended(int(done.stdout))["name"] == "greet.sh"
    assert shared.logs(int(done.stdout)) == "é there\n"


@pytest.mark.parametrize(
    ("program", "advice"),
    [("./job.sh", "directives in ./job.sh are ignored"), ("job.sh", "--script job.sh"), ("sh", "")],
)
def test_a_job_script_named_as_a_program_gets_advice(shared, tmp_path, program, advice):
    for name in ("job.sh", "sh"):
        (tmp_path / name).write_text("#!/bin/sh\n#SBATCH --array=1-200\n")
    said = shared.jobd("submit", "--hold", program, cwd=tmp_path).stderr
    assert advice in said
    assert bool(said) == bool(advice)


def test_a_script_in_a_legacy_encoding_keeps_its_bytes(shared):
    done = shared.jobd("run", "--script", "-", input=b"#!/bin/sh\necho caf\xe9\n", text=False)
    assert done.stdout == b"caf\xe9\n"


def test_a_script_with_directives_is_left_to_name_itself(slurm, make_daemon, tmp_path):
    daemon = make_daemon(backends={"here": LOCAL, "cluster": slurm.backend}).start()
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH -J own\ntrue\n")

    def name(*options):
        done = daemon.jobd("submit", *options, "--dry-run", "--json", "--script=job.sh")
        return json.loads(done.stdout)[0]["name"]

    assert [name(), name("--name=job.sh"), name("--backend=here")] == ["own", "job.sh", "job.sh"]


SPECS = ['{"command": ["true"], "name": "é", "cpus": 1.0}', '{"command": ["true"], "name": null}']


@pytest.mark.parametrize(
    "data",
    [
        "\n".join(SPECS).encode(),
        "\r\n\r\n".join(["", *SPECS, ""]).encode("utf-8-sig"),
        "\r\n".join(SPECS).encode("utf-16"),
        json.dumps([json.loads(spec) for spec in SPECS], indent=2).encode(),
    ],
    ids=["plain", "notepad", "powershell", "array"],
)
def test_a_file_of_specs_is_read_as_it_was_saved(shared, data):
    done = shared.jobd("submit", "--name", "default", "--from", "-", input=data, text=False)
    assert [shared.show(int(job))["name"] for job in done.stdout.split()] == ["é", "default"]


def test_a_lines_own_directory_wins(shared, tmp_path):
    (tmp_path / "sub").mkdir()
    lines = [{}, {"cwd": "sub"}, {"scratch": True}, {"scratch": False}]
    text = "\n".join(json.dumps({"command": ["true"], **line}) for line in lines)

    def places(*options):
        options = ["--json", "--stdout", "out", *options, "--from", "-"]
        jobs = json.loads(shared.jobd("submit", *options, input=text, cwd=tmp_path).stdout)
        paths = [(f"{job['cwd']} {job['stdout']}", job["workdir"]) for job in jobs]
        return [both.replace(own, "own").replace(str(tmp_path), "here") for both, own in paths]

    rest = ["here/sub here/out", "own own/out", "here here/out"]
    assert places() == ["here here/out", *rest]
    assert places("--scratch") == ["own own/out", *rest]


def test_a_key_covers_a_whole_file(shared):
    options = ["submit", "--key", "file", "--from", "-"]
    first, again = (shared.jobd(*options, input="\n".join(SPECS)).stdout for _ in range(2))
    assert first == again
    assert len(set(first.split())) == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"command": ["true"], "memory": 4}', "memory: '4' needs a unit"),
        ('{"command": ["true"], "inputs": ["nowhere"]}', "cannot use the input"),
        ('{"command": ["true"', "not valid JSON"),
        ('{"cpus": 1, "cpus": 2}', "the key 'cpus' is given twice"),
        ('["echo", "hello"]', "each job must be an object"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_stored(shared, tmp_path, line, cause):
    (tmp_path / "jobs.jsonl").write_text(f"{SPECS[0]}\n\n{line}\n")
    options = ["--label", "file=bad", "--from", "jobs.jsonl"]
    done = shared.jobd("submit", *options, cwd=tmp_path, status=2)
    assert f"jobs.jsonl, line 3: {cause}" in done.stderr
    assert shared.jobs("label=file=bad") == []


def submit_and_lose_the_reply(daemon, *options):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(daemon.socket))
        listener.listen()
        listener.settimeout(60)
        submit = daemon.spawn("submit", *options, "true")
        with listener.accept()[0] as connection:
            assert connection.recv(1 << 20).startswith(b"GET /v1/host ")
            connection.sendall(ok({"name": os.uname().nodename, "view": view_of_files()}))
            connection.recv(1 << 20)
    return submit


def test_a_lost_reply_leaves_the_outcome_unknown(unstarted):
    submit = submit_and_lose_the_reply(unstarted)
    assert "unknown whether the submission was stored" in submit.communicate()[1]
    assert submit.returncode == 3


def test_with_a_key_a_lost_reply_is_retried(unstarted):
    submit = submit_and_lose_the_reply(unstarted, "--key", "k")
    unstarted.start()
    assert (submit.communicate()[0], submit.returncode) == ("1\n", 0)
