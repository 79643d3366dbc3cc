import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobd.wire.text import decode_text

LINES = st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff")))
MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(LINES, st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(MARKED))
def test_a_file_reads_the_same_however_it_was_saved(lines, line_end, encoding):
    text = line_end.join(lines)
    assert decode_text(text.encode()) == "\n".join(lines)
    assert decode_text(f"\ufeff{text}".encode(encoding)) == "\n".join(lines)


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_a_legacy_code_page_is_refused_with_its_line(mark):
    with pytest.raises(ValueError, match="line 3 is not valid UTF-8"):
        decode_text(mark + "one\ntwo\ncafé\n".encode("cp1252"))
