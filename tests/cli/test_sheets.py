"""From a table and the options to specs, with no daemon."""

import shutil
import subprocess

import pytest

from jobd.cli import outlook, sweep
from jobd.cli.command import Failure
from jobd.wire import placeholders
from tests.harness import JOBD

CLEAN = "sample,rate\n007,0.5\nS 2,1\n"
ODD = "a  b'\"; $(touch ran) `touch ran` * \\ {id} {{env:HOME}} $1\nEND\n-n"


@pytest.fixture(autouse=True)
def on_this_machine(monkeypatch):
    """Asking where jobs run would start a daemon in the home of whoever runs the tests."""
    monkeypatch.setattr(outlook, "is_far", lambda: False)
    monkeypatch.setattr(outlook, "is_remote", lambda backend: False)


@pytest.fixture
def specs(tmp_path):
    def read(data, file="s.csv", **given):
        (tmp_path / file).write_bytes(data if isinstance(data, bytes) else data.encode())
        shared, rows = sweep.read(str(tmp_path / file), {"command": [], **given})
        return [shared | spec for _, spec in rows]

    return read


def quoted(*cells):
    return ",".join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n"


@pytest.mark.parametrize("command", [["fit", "{sample}", "{rate}"], ["fit", "{index}"]])
@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        '"sample","rate"\n"007","0.5"\n"S 2","1"',
        "\nsample,rate\n,\n007,0.5\n\nS 2,1\n,,\n",
        "My samples\n" + CLEAN,
        "Samples, of May;\n;\n" + CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        ' Sample , RATE\n007 , 0.5\n "S 2", 1\n',
        CLEAN.replace("\n", ",,\n"),
        "sample,rate\n007,0.5\nsample,rate\nS 2,1\n",
    ],
)
def test_a_sheet_as_it_was_saved_reads_like_a_clean_one(specs, saved, command):
    clean = specs(CLEAN, command=command)
    assert [spec["labels"]["sample"] for spec in clean] == ["007", "S 2"]
    assert specs(saved, command=command) == clean


@pytest.mark.parametrize(
    ("saved", "given", "words"),
    [
        ('a,b\n"1\n1",2\n\n3\n', {}, "line 5: it has 1 cell, but the header has 2"),
        ("a,b\n1,2,3\n", {}, "line 2: it has 3 cells"),
        ("a,b\n1,2,3\n4,5,6\n", {"command": ["echo", "{index}"]}, "line 2: it has 3 cells"),
        ("Title\na,b, A\n1,2,3\n", {}, "line 2: the heading 'a' is repeated"),
        ('a,b\n1,"2\n3,4\n', {}, "line 2: a quote is never closed"),
        ("a,b\n1,\n", {"creates": ["{b}.txt"]}, "line 2: {b} is empty"),
        ("a,b\n1,\n", {"shell": "rm -r {b}/tmp"}, "line 2: {b} is empty"),
        ("a,b\n1,x\n2,y\n3,./x\n", {"creates": ["{b}"]}, "4: its result x is also that of line 2"),
        ("a,b\n1,x\n", {"shell": "echo $(({a} + {b}))"}, "line 2: {b} is used in arithmetic"),
        ("a,b\nc,2\n3,4\n", {"command": ["{c}"]}, "there is no column for {c}"),
        ("a,b\n1,2\n", {"name": "{id}"}, "--name: {id} is not known until"),
        ("a,b\n", {}, "holds no jobs"),
        ("", {}, "holds no jobs"),
        (b"PK\x03\x04\xff", {}, "is a workbook"),
        (b"a,b\n\xe9,1\n", {}, "line 2 is not valid UTF-8"),
    ],
)  # fmt: skip
def test_what_is_wrong_is_named(specs, saved, given, words):
    with pytest.raises(Failure) as refusal:
        specs(saved, **{"command": ["echo", "{a}"], **given})
    assert words in str(refusal.value)


def test_placeholders(specs, capsys):
    filled = {
        "{File Name}|{file_name.name}|{FILE-NAME.stem}|{file_name.parent}": "d/a.b.c|a.b.c|a.b|d",
        "{index} {row.id} {env:MODE}": "1 x fast",
        "{{file_name}} {{other}} ${HOME} ${id}": "{file_name} {other} ${HOME} ${{id}}",
        '{} {3} {{a,b}} {print $1} {"k":{row.id}}': '{} {3} {{a,b}} {print $1} {"k":x}',
        "{id}": "{id}",
    }
    [spec] = specs("id,File Name\nx,d/a.b.c\n", command=[*filled], env={"MODE": "fast"})
    assert (spec["command"], spec["templated"]) == ([*filled.values()], True)
    assert spec["labels"] == {"id": "x", "file_name": "d/a.b.c"}
    assert "the column of that name is {row.id}" in capsys.readouterr().err


def test_a_row_that_may_be_no_job_is_pointed_out(specs, capsys):
    found = specs("a,b,c\n1,x,\nTotal,,\n,,3\n", command=["{b}"])
    assert [spec["command"] for spec in found] == [["x"], [""], [""]]
    [notice] = capsys.readouterr().err.splitlines()
    assert "line 3: b is empty" in notice


def test_a_list_has_whole_lines(specs):
    found = specs('a, "b"\n\n c.txt\r\n', "list", command=["{index}:{line}"])
    assert [spec["command"] for spec in found] == [['1:a, "b"'], ["2: c.txt"]]


@pytest.mark.parametrize("text", [ODD, "{{id}}", "{{{env:A}}", "{id}{index}}", "{env:A}{id}"])
def test_escaped_text_passes_every_stage(text):
    at_the_node = placeholders.with_numbers(placeholders.escape(text), 7, 1, 2)
    assert placeholders.with_variables(at_the_node, str.lower) == text


@pytest.mark.parametrize("shell", [name for name in ("sh", "bash") if shutil.which(name)])
@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("p {v} x{v}y {empty}", "<V><xVy><>"),
        ('p "a {v} b" "\\{v}"', "<a V b><\\V>"),
        ("p 'a {v} $b' \\' {v}", "<a V $b><'><V>"),
        ('p "$(p {v} "{v}" \'{v}\')" "`p {v}`"', "<<V><V><V>><<V>>"),
        ('p "$(case a in a) p {v};; esac; (p {v})) {v}"', "<<V><V> V>"),
        ('p ${U:-{v}} "${U:-{v}}" ${U:-\'{v}\'}', "<V><V><V>"),
        ("shift; f() { p {v} $1; }; f $1", "<V><two>"),
        ("# it's {v}\np {v} a#'{v}'", "<V><a#V>"),
        ("cat <<END; p {v}\nit's \"{v}\" $(p {v})\nEND\np {v}", "it's \"V\" <V>\n<V><V>"),
        ("cat <<-'END'\n\t$a `b` \\ {v}\n\tEND\np {v}", "$a `b` \\ V\n<V>"),
        ("p $(( ({n} + 1) << 1 )) {v}", "<8><V>"),
    ],
)  # fmt: skip
def test_a_cell_is_one_literal_word_to_a_shell(specs, tmp_path, shell, text, shown):
    command = [shell, "-ec", f"p() {{ printf '<%s>' \"$@\"; }}\n{text}", "name", "one", "two"]
    [spec] = specs("v,empty,n\n" + quoted(ODD, "", "3"), command=command)
    done = subprocess.run(spec["command"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (shown.replace("V", ODD), "")
    assert not (tmp_path / "ran").exists()


def test_a_sheet_that_is_left_half_read_prints_no_traceback(tmp_path):
    (tmp_path / "s.csv").write_text(CLEAN)
    words = ["submit", "--each", "s.csv", "--resume", "--creates", "out/{sample}", "fit", "{rate}"]
    env = {"HOME": str(tmp_path), "JOBD_SOCKET": str(tmp_path / "none")}
    done = subprocess.run([*JOBD, *words], cwd=tmp_path, env=env, capture_output=True, text=True)
    [said] = done.stderr.splitlines()
    assert "no daemon answers" in said
