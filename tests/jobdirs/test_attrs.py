import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobd.jobdirs import attrs
from jobd.jobdirs.markers import inspect
from jobd.jobdirs.prepare import Preparation, prepare
from jobd.jobdirs.records import Inspection, Ready
from jobd.jobdirs.removal import discard_attrs


@pytest.fixture
def file(layout) -> Path:
    prepare(layout, "t", [Preparation(1)], {})
    return Path(layout.attrs(1))


def look(layout, **steps):
    return inspect(layout, [Inspection(1, "t", **steps)])[0]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding",
    ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(encoding, newline):
    lines = ["frame=1", "", "  # a=comment", "Progress = 40 ", "scene=café = 5€", "old=", "frame=2"]
    assert attrs.parse(newline.join(lines).encode(encoding)) == (
        {"frame": "2", "progress": "40", "scene": "café = 5€", "old": ""},
        None,
    )


@pytest.mark.parametrize(
    ("line", "why"),
    [
        (b"words", "it is not key=value"),
        (b"=1", "it has no key"),
        (b"\x1b[2J=1", "it is not text"),
        (b"k=\0", "it is not text"),
        (b"k" * 129 + b"=1", "its key is over 128 characters"),
        (b"k=" + b"v" * 4097, "its value is over 4 KiB"),
        (b"x\ny\nz", "it is not key=value (and 2 more)"),
    ],
    ids=range(7),
)
def test_a_bad_line_is_named_and_spoils_no_other(line, why):
    assert attrs.parse(b"a=1\n" + line + b"\nb=" + b"v" * 4096) == (
        {"a": "1", "b": "v" * 4096},
        f"line 2 of the attribute file was left out: {why}",
    )


def test_past_the_limit_on_keys_the_earlier_ones_can_still_change():
    values, trouble = attrs.parse(b"".join(b"k%d=1\n" % n for n in range(257)) + b"k0=2")
    assert (len(values), values["k0"]) == (256, "2")
    assert trouble == "line 257 of the attribute file was left out: there are more than 256 keys"


@settings(derandomize=True, database=None, deadline=None)
@given(st.binary(max_size=40) | st.text("a=# \r\n\0\ufeff\x85é").map(str.encode))
def test_whatever_is_read_can_be_written_and_read_again(data):
    values = attrs.parse(data).values
    again = "".join(f"\n{key}={value}" for key, value in values.items())
    assert attrs.parse(again.encode()) == (values, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_that_has_grown_too_long_still_gives_its_news(layout, file, encoding):
    file.write_text("".join(f"frame={n}\n" for n in range(20_001)), encoding)
    markers = look(layout)
    assert markers.attrs == {"frame": "20000"}
    assert "over 64 KiB" in markers.attrs_trouble


def test_no_file_is_told_from_one_in_mid_rewrite(layout, file):
    assert look(layout).attrs is None
    file.touch()
    assert (look(layout).attrs, look(layout).attrs_trouble) == ({}, None)


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("other", path)])
def test_only_a_regular_file_is_read(layout, file, make):
    file.with_name("other").write_text("a=1\n")
    make(file)
    markers = look(layout)
    assert (markers.attrs, markers.attrs_trouble) == (
        {},
        "the attribute file is not a regular file",
    )


def test_attributes_outlast_the_job_directory(layout, file):
    file.write_text("a=1")
    os.rmdir(layout.job_dir(1, "t"))
    assert look(layout).attrs == {"a": "1"}


def test_setting_merges_and_reports_what_it_removed(layout, file):
    file.write_text("kept=1\nchanged=1\nremoved=1\n", "utf-16")
    changes = {"changed": "2", "removed": "", "new": "two\nlines"}
    expected = {"kept": "1", "changed": "2", "removed": "", "new": "two lines"}
    assert look(layout, set_attrs=changes).attrs == expected
    assert file.read_text() == "kept=1\nchanged=2\nnew=two lines\n"


def test_setting_what_is_already_so_leaves_the_file_alone(layout, file):
    file.write_text("# mine\na = 1")
    look(layout, set_attrs={"a": "1", "b": ""})
    assert file.read_text() == "# mine\na = 1"


def test_a_directory_in_the_files_place_troubles_that_job_alone(layout, file):
    file.mkdir()
    assert "cannot write" in look(layout, set_attrs={"a": "1"}).attrs_trouble
    bad, good = prepare(layout, "u", [Preparation(1, attrs={"a": "1"}), Preparation(2)], {})
    assert "replaced by a directory" in bad.message
    assert isinstance(good, Ready)
    assert os.listdir(layout.attrs_folder) == [file.name]


def test_the_next_attempt_finds_the_stored_attributes_over_the_last_ones(layout, file):
    file.write_text("frame=7\nnote=old\n")
    prepare(layout, "u", [Preparation(1, attrs={"note": "new"})], {})
    assert file.read_text() == "frame=7\nnote=new\n"


def test_discarding_takes_a_jobs_drafts_too_and_nobody_elses(layout, file):
    for name in ("1.attrs", "1.attrs.new", "11.attrs", "2.attrs"):
        file.with_name(name).touch()
    discard_attrs(layout, [1, 3])
    assert sorted(os.listdir(layout.attrs_folder)) == ["11.attrs", "2.attrs"]
