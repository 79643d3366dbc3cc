import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobd.wire.decoding import convert, suggestion
from jobd.wire.spec import Cancel, Spec

SCALARS = st.none() | st.booleans() | st.integers() | st.text(max_size=3)
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.text(max_size=2), SCALARS)


@pytest.mark.parametrize(
    ("data", "kind", "message"),
    [
        ({"comand": []}, Spec, "unknown key 'comand'; did you mean 'command'?"),
        ({"CPUS": 1}, Spec, "unknown key 'CPUS'; did you mean 'cpus'?"),
        ({"cpus": "4"}, Spec, "cpus: expected `int | null`, got `str`"),
        ({"command": ["echo", 1]}, Spec, "command[1]: expected `str`, got `int`"),
        ({"select": {"nmae": "x"}}, Cancel, "select: unknown key 'nmae'; did you mean 'name'?"),
    ],
)
def test_an_error_gives_the_place_and_the_cause(data, kind, message):
    with pytest.raises(ValueError, match=f"^{re.escape(message)}$"):
        convert(data, kind)


def test_nothing_is_suggested_when_nothing_is_near():
    assert suggestion("zzz", ["command", "cpus"]) == ""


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
