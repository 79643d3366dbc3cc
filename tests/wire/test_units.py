import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobd.wire import units

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.parse_duration, "90s", 90),
        (units.parse_duration, " 1 H 30 Min ", 5400),
        (units.parse_duration, "1.5h", 5400),
        (units.parse_duration, "250ms", 0.25),
        (units.parse_duration, "01:30:00", 5400),
        (units.parse_duration, "2-12:00:00", 216000),
        (units.parse_duration, "0", 0),
        (units.parse_size, "4G", 4 << 30),
        (units.parse_size, "512 MiB", 512 << 20),
        (units.parse_size, "1.5gb", 3 << 29),
        (units.parse_size, "0.0001k", 1),
        (units.parse_array, "0-6:3%2", ([0, 3, 6], 2)),
        (units.parse_array, "1, 5-7", ([1, 5, 6, 7], None)),
        (units.parse_ids, "3,10-12 7", [range(3, 4), range(10, 13), range(7, 8)]),
    ],
)
def test_what_people_write_is_understood(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (units.parse_duration, "1:30", "ambiguous: write 1h30m or 1m30s"),
        (units.parse_duration, 90, "needs a unit"),
        (units.parse_duration, "-5s", "not a duration"),
        (units.parse_duration, "3 fortnights", "not a duration"),
        (units.parse_duration, "99999w", "100 years"),
        (units.parse_size, "4", "needs a unit"),
        (units.parse_size, "1,5G", "not a size"),
        (units.parse_size, "99999P", "too large"),
        (units.parse_array, "5-1", "backwards"),
        (units.parse_array, "1-5:0", "not an array"),
        (units.parse_array, "1-5%0", "limit"),
        (units.parse_array, "1-3,3", "twice"),
        (units.parse_array, "1-999999999999", "at most 1,000,000"),
        (units.parse_ids, "", "not a job id"),
        (units.parse_ids, "9-3", "backwards"),
    ],
)
def test_a_refusal_names_the_cause(parse, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)


@seeded
@given(st.integers(0, 10**9))
def test_whole_seconds_survive_formatting(seconds):
    assert units.parse_duration(units.format_duration(seconds)) == seconds


@seeded
@given(st.integers(0, 2**50))
def test_a_formatted_size_is_close(size):
    assert units.parse_size(units.format_size(size)) == pytest.approx(size, rel=0.051)


@seeded
@given(st.sets(st.integers(0, 40), min_size=1))
def test_ids_survive_formatting(ids):
    spans = units.parse_ids(units.format_ids(ids))
    assert [job for span in spans for job in span] == sorted(ids)
    assert len(spans) == sum(job - 1 not in ids for job in ids)


@seeded
@given(st.text("0159-:,.% smhdkGiB\n", max_size=6) | st.text(max_size=6))
def test_any_text_gives_a_value_or_a_sentence(text):
    for parse in (units.parse_duration, units.parse_size, units.parse_array, units.parse_ids):
        try:
            parse(text)
        except ValueError as error:
            complaint = str(error)
        else:
            continue
        assert not complaint.startswith(("invalid literal", "could not convert"))
