"""A copy that is cut into slices, or cut short, comes out whole and shows nothing before that."""

import os
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from jobd.jobdirs import collection, copying
from jobd.jobdirs.collection import collect
from jobd.jobdirs.inputs import stage
from jobd.jobdirs.prepare import Preparation, prepare
from jobd.jobdirs.records import Collected, Partway, Staged, Transfer


@pytest.fixture(autouse=True)
def _shortest_slices(monkeypatch):
    monkeypatch.setattr(copying, "SLICE", 0)
    monkeypatch.setattr(collection, "_LEAST_TIME", 0)
    monkeypatch.setattr(copying, "_BLOCK", 1000)


def fill(tree):
    (tree / "a/deep").mkdir(parents=True)
    (tree / "empty").mkdir()
    (tree / "a/link").symlink_to("deep/file")
    for name in ("a/deep/file", "a.b", os.fsdecode(b"\xff"), "z"):
        (tree / name).write_bytes(os.urandom(3500))
    return tree


def same(one, other):
    return subprocess.run(["diff", "-r", "--no-dereference", one, other]).returncode == 0


def slices(work, layout, transfer):
    while isinstance(answer := work(layout, [transfer])[0], Partway):
        transfer = replace(transfer, cursor=answer.cursor)
        yield transfer
    assert isinstance(answer, Staged | Collected), answer


def test_an_input_that_changes_in_the_middle_is_not_spliced(layout, tmp_path):
    tree = fill(tmp_path / "tree")
    copied = []
    for each in slices(stage, layout, Transfer(job=1, token="t", cwd=None, inputs=(str(tree),))):
        copied.append(each.cursor.copied)
        if each.cursor.offset == 2000 and each.cursor.entry == (b"z",) and max(copied) < 14000:
            (tree / "z").write_bytes(os.urandom(3500))
    assert (copied == sorted(copied), len(copied) > 12) == (True, True)
    assert same(tree, Path(layout.staging(1), "tree"))


@pytest.mark.parametrize("merges", [False, True])
def test_a_result_shows_only_when_whole_wherever_the_copy_is_cut(layout, tmp_path, merges):
    prepare(layout, "t", [Preparation(1)], {})
    tree = fill(Path(layout.workdir(1), "tree"))
    for cut in range(1, 20):
        (there := tmp_path / str(cut) / "tree").parent.mkdir()
        if merges:
            (there / "a").mkdir(parents=True)
        asked = Transfer(
            job=1, token="t", cwd=None, creates=("tree",), collect_to=str(there.parent)
        )
        for _ in zip(range(cut), slices(collect, layout, asked), strict=False):
            shown = [p for p in there.rglob("*") if p.is_file() and ".jobd-draft" not in str(p)]
            assert {path.stat().st_size for path in shown} <= {3500}
            assert merges or not there.exists()
        list(slices(collect, layout, asked))
        assert same(tree, there)
        assert os.listdir(there.parent) == ["tree"]


def test_a_copy_that_is_given_up_leaves_nothing(layout, tmp_path):
    prepare(layout, "t", [Preparation(1)], {})
    fill(Path(layout.workdir(1), "tree"))
    asked = Transfer(job=1, token="t", cwd=None, creates=("tree",), collect_to=str(tmp_path / "to"))
    partway = next(each for each in slices(collect, layout, asked) if each.cursor.copied)
    collect(layout, [replace(partway, give_up=True)])
    assert os.listdir(tmp_path / "to") == []
