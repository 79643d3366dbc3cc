"""The manual's pages, and the examples on them."""

import re
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    *sorted(str(path.relative_to(ROOT)) for path in (ROOT / "docs").rglob("*.md")),
]
_BLOCK = re.compile(r"(?ms)^( *)```(\w*)\n(.*?)^\1```$")


def text_of(page):
    return (ROOT / page).read_text()


def prose_of(page):
    """The page without its examples, in which a comment would pass for a heading."""
    return _BLOCK.sub("", text_of(page))


def blocks(page, language, heading=None):
    """The page's examples in that language, or only those that stand right under the heading."""
    found, section, end = [], None, 0
    text = text_of(page)
    for block in _BLOCK.finditer(text):
        section = [section, *re.findall(r"(?m)^#+ (.*)", text[end : block.start()])][-1]
        end = block.end()
        if block[2] == language and heading in (None, section):
            found.append(dedent(block[3]))
    return found
