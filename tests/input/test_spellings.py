"""Every spelling of an amount gives the right value, and not merely some value."""

from hypothesis import given, settings
from hypothesis import strategies as st

from jobd.wire import units

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
SPACE = st.sampled_from(["", " ", "  ", "\t", "\xa0"])
CASE = st.sampled_from([str.lower, str.upper, str.title])


@seeded
@given(st.integers(0, 9999), st.integers(0, 59), st.integers(0, 59), SPACE, CASE)
def test_durations(hours, minutes, seconds, space, case):
    for words in (
        [hours, "h", minutes, "m", seconds, "s"],
        [hours, "hours", minutes, "min", seconds, "secs"],
        [f"{hours // 24}-{hours % 24}:{minutes:02}:{seconds:02}"],
    ):
        text = case(space.join(map(str, ["", *words, ""])))
        assert units.parse_duration(text) == hours * 3600 + minutes * 60 + seconds


@seeded
@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from(["", "b", "ib"]), SPACE, CASE)
def test_sizes_are_exact_or_rounded_up(number, power, suffix, space, case):
    unit = space + case("kmgtp"[power - 1] + suffix)
    assert units.parse_size(f"{number}{unit}") == number * 1024**power
    assert units.parse_size(f"{number}.5{unit}") == (2 * number + 1) * 1024**power // 2
    assert units.parse_size(f"0.00000000000000000001{unit}") == 1


@seeded
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 9))))
def test_merged_ranges_hold_each_number_once(starts_and_lengths):
    spans = [range(start, start + length) for start, length in starts_and_lengths]
    numbers = [number for span in units.merged(spans) for number in span]
    assert numbers == sorted({number for span in spans for number in span})
