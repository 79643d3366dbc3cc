import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobd.wire.decoding import convert, suggestion
from jobd.wire.spec import Batch, Cancel, Spec

SCALARS = st.none() | st.booleans() | st.integers() | st.text(max_size=3)
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.text(max_size=2), SCALARS)


@pytest.mark.parametrize(
    ("data", "kind", "message"),
    [
        ({"comand": []}, Spec, "unknown key 'comand'; did you mean 'command'?"),
        ({"CPUS": 1}, Spec, "unknown key 'CPUS'; did you mean 'cpus'?"),
        ({"cpus": "4"}, Spec, "cpus: must be a whole number, not text; write it without quotes"),
        ({"cpus": 1.5}, Spec, "cpus: must be a whole number, not a number with a decimal point"),
        ({"cpus": 0}, Spec, "cpus: must be at least 1"),
        ({"cpus": 10**7}, Spec, "cpus: must be at most 1,000,000"),
        ({"name": ""}, Spec, "name: must not be empty"),
        ({"name": "x" * 2000}, Spec, "name: must have at most 1,024 characters"),
        ({"labels": {"": "x"}}, Spec, "labels: a key must not be empty"),
        ({"umask": "9"}, Spec, "umask: must be an octal number, such as 022"),
        ({"command": "ls"}, Spec, 'command: must be a list, not text; write it as ["one", "two"]'),
        ({}, Batch, "the key 'jobs' is missing"),
        ([], Spec, "must be a table of keys and values, not a list"),
        (
            {"command": ["echo", 1]},
            Spec,
            "command[1]: must be text, not a number; put it in quotes",
        ),
        ({"select": {"nmae": "x"}}, Cancel, "select: unknown key 'nmae'; did you mean 'name'?"),
    ],
)
def test_an_error_gives_the_place_and_the_cause(data, kind, message):
    with pytest.raises(ValueError, match=f"^{re.escape(message)}$"):
        convert(data, kind)


def test_a_wrong_word_is_answered_with_the_right_ones():
    with pytest.raises(ValueError, match=r"must be .*'failed'.* or '\w+', not 'broken'$"):
        convert({"select": {"state": ["broken"]}}, Cancel)


@pytest.mark.parametrize("word", ["zzz", "--mail", "--env", "--to", "", "--"])
def test_nothing_is_suggested_when_nothing_is_near(word):
    assert suggestion(word, ["--native", "--yes", "--name", "--timeout", "cpus"]) == ""


@pytest.mark.parametrize(("word", "meant"), [("rnu", "run"), ("mem", "memory"), ("Nmae", "name")])
def test_a_slip_or_a_beginning_is_recognised(word, meant):
    assert suggestion(word, ["run", "memory", "name"]) == f"; did you mean {meant!r}?"


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.sampled_from(Spec.__struct_fields__), VALUES)
def test_any_value_is_taken_or_refused_by_its_field(field, value):
    try:
        convert({field: value}, Spec)
    except ValueError as error:
        complaint = str(error)
    else:
        return
    assert complaint.startswith(field)
    assert not re.search(r"`(int|float|str|bool|array|object)\b|regex|enum", complaint)
