"""Sweeps through a real daemon, and the mistakes that people make on the way to one."""

import json

from jobd.wire.units import parse_ids

ODD = "a b;$(x)'[1]*{id}{env:HOME}"


def ids_in(word):
    return [job for span in parse_ids(word.strip()) for job in span]


def test_a_cell_stays_text_in_every_field(shared, tmp_path):
    (tmp_path / "s.csv").write_text(f"Sample,n\n{ODD},007\nplain,008\n")
    for name in (ODD, "plain"):
        (tmp_path / f"{name}.in").write_text("data\n")
    done = shared.jobd(
        "submit", "--each", "s.csv", "--scratch", "--name", "fit-{n}", "--input", "{sample}.in",
        "--env", "V={sample}/{attempt}", "--creates", "{sample}.out", "--stdout",
        f"{tmp_path}/{{sample}}.log", "--shell",
        'cp {sample}.in {sample}.out; echo {sample} "$V" {id} {index} ${id-none}',
        cwd=tmp_path,
    )  # fmt: skip
    first, second = ids_in(done.stdout)
    assert done.stdout == f"{first}-{second}\n"
    shared.jobd("wait", first, second)
    assert (tmp_path / f"{ODD}.out").read_text() == "data\n"
    assert (tmp_path / f"{ODD}.log").read_text() == f"{ODD} {ODD}/1 {first} 1 none\n"
    [job] = json.loads(shared.jobd("list", "--all", "--json", "--label", f"sample={ODD}").stdout)
    assert (job["id"], job["name"]) == (first, "fit-007")


def test_resume_tells_of_each_row_and_keeps_their_order(shared, tmp_path):
    def sweep(rows, *more):
        words = ["--each", "-", "--resume", *more, "--creates", "{name}", "touch", "{name}"]
        return shared.jobd("submit", *words, input=f"name\n{rows}", cwd=tmp_path)

    a, b = ids_in(sweep("a\nb\n").stdout)
    shared.jobd("wait", a, b)
    assert "2 done, 0 to run again, 0 new" in sweep("a\nb\n", "--dry-run").stderr
    (tmp_path / "a").unlink()
    dry = sweep("c\nb\na\n", "--dry-run").stdout
    assert all(w in dry for w in ("line 2: new", "line 3: done", "line 4: to run again"))
    again = sweep("c\nb\na\n")
    assert again.stderr == "jobd: 1 done, 1 to run again, 1 new\n"
    assert ids_in(again.stdout) == [b + 1, b, b + 2]


def test_a_stage_takes_what_the_one_before_will_make(shared, tmp_path):
    (tmp_path / "list").write_text("x\ny\n")
    each = ["submit", "--each", "list"]
    reads = [
        "--scratch",
        "--input",
        "{line}.1",
        "--creates",
        "{line}.2",
        "cp",
        "{line}.1",
        "{line}.2",
    ]
    assert "list, line 1: cannot use" in shared.jobd(*each, *reads, cwd=tmp_path, status=2).stderr
    made = shared.jobd(*each, "--hold", "--shell", "echo {line} >{line}.1", cwd=tmp_path).stdout
    copied = shared.jobd(*each, "--after-each", made, "--max-running", 1, *reads, cwd=tmp_path)
    shared.jobd("release", made.strip())
    shared.jobd("wait", copied.stdout.strip())
    assert [(tmp_path / name).read_text() for name in ("x.2", "y.2")] == ["x\n", "y\n"]


def test_the_daemons_refusal_has_the_line_and_stores_nothing(shared, tmp_path):
    words = ["submit", "--each", "-", "--label", "all=none", "{line}"]
    refused = shared.jobd(*words, input="true\n\na\0b\n", status=2)
    assert "standard input, line 3: command: a NUL" in refused.stderr
    assert shared.jobs("label=all=none") == []


def test_run_takes_a_command_line_and_hints_at_that(shared):
    assert shared.jobd("run", "--shell", "echo {a} $1 | tr a b", "aa").stdout == "{b} bb\n"
    assert "use --shell" in shared.jobd("run", "echo a | cat", status=127).stderr
    assert "quote the command" in shared.jobd("submit", "--shell", "echo", "a", status=2).stderr


def test_an_id_is_not_taken_for_a_program(shared):
    refused = shared.jobd("submit", "--after", 536, 537, "--", "true", status=2)
    assert "537 looks like a job's id" in refused.stderr


def test_a_files_name_is_not_taken_for_a_script(shared, tmp_path):
    (tmp_path / "job.sh").write_text("echo hello\n")
    refused = shared.jobd(
        "submit", "--from", "-", input='{"script": "job.sh"}', cwd=tmp_path, status=2
    )
    assert 'line 1: "script" holds the text of a script' in refused.stderr


def test_two_specs_with_one_result_are_named_by_their_lines(shared, tmp_path):
    specs = '\n{"command": ["true"]}\n\n{"command": ["false"]}\n'
    words = ["submit", "--from", "-", "--creates", "same"]
    refused = shared.jobd(*words, input=specs, cwd=tmp_path, status=2)
    assert "line 4: creates: line 2 has the result" in refused.stderr
