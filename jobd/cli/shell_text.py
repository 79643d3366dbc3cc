"""Putting variables where placeholders stood in shell text, so that each stays one literal word.

Values never enter the text. A mistake here could split a value into words, but could not run it.
"""

import re
from collections.abc import Sequence

_MARK = "\0"  # No argument can hold one.
_HERE = re.compile(r"""<<(-?)[ \t]*((?:'[^']*'|"[^"]*"|\\.|[^\s;&|<>()'"\\])+)""")
_CASE = re.compile(r"(?:case\s+\S.*?\s+in|esac)(?![^\s;&|)])")
_SUBSCRIPT = re.compile(r"\$\{\w+(?::[^-=?+]|\[)")  # bash does arithmetic there.


def with_variables(parts: Sequence[tuple[str, str | None]]) -> tuple[str, set[str]]:
    """From literal text, each piece with the name of the variable after it.

    Also returns the variables that stand in arithmetic, where a shell would evaluate a value.
    Raises ValueError if one stands where no variable can.
    """
    scan = _Scan("".join(text + (_MARK if name else "") for text, name in parts))
    scan.commands("")
    names = dict(zip(scan.marks(0, len(scan.text)), (name for _, name in parts), strict=False))
    for at, name in names.items():
        scan.out[at] = scan.forms.get(at, "{}").format(f"${{{name}}}")
    return "".join(scan.out), {str(names[at]) for at in scan.in_arithmetic}


class _Scan:
    """Follows the shell's quoting. Each method starts inside its construct, and passes its end."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.out = list(text)
        self.forms: dict[int, str] = {}  # How to quote each variable that needs it, by position.
        self.in_arithmetic: set[int] = set()
        self._at = 0
        self._end = len(text)

    def marks(self, start: int, end: int) -> list[int]:
        return [at for at in range(start, min(end, self._end)) if self.text[at] == _MARK]

    def commands(self, closer: str) -> None:
        cases = 0  # In these, a pattern ends with a bracket that nothing opened.
        documents: list[re.Match[str]] = []
        while self._at < self._end:
            starts_word = self._at == 0 or self.text[self._at - 1] in " \t\n;&|(`"
            if starts_word and (word := _CASE.match(self.text, self._at)):
                cases = max(0, cases + (-1 if word[0] == "esac" else 1))
            if not cases and closer and self._take(closer):
                return
            if starts_word and self._take("#"):
                self._at = self._line_end()
            elif self._take("<<<"):
                pass
            elif here := _HERE.match(self.text, self._at):
                documents.append(here)
                self._at = here.end()
            elif self._take("\n"):
                while documents:
                    self._document(documents.pop(0))
            elif self._take("(("):
                self._arithmetic()
            elif self._take("("):
                self.commands(")")
            else:
                self._unquoted()

    def _unquoted(self) -> None:
        if self._take(_MARK):
            self.forms[self._at - 1] = '"{}"'
        elif self._take("'"):
            self._single_quoted(r"[^']*'?", "'")
        elif self._take("$'"):
            self._single_quoted(r"(?s)(?:\\.|[^'])*'?", "$'")
        elif self._take('"'):
            self._double_quoted('"')
        else:
            self._expansion(is_quoted=False)

    def _single_quoted(self, body: str, opener: str) -> None:
        found = re.compile(body).match(self.text, self._at, self._end)
        start, self._at = self._at, found.end() if found else self._end
        self.forms |= dict.fromkeys(self.marks(start, self._at), f'\'"{{}}"{opener}')

    def _double_quoted(self, closer: str) -> None:
        while self._at < self._end and not (closer and self._take(closer)):
            self._expansion(is_quoted=True)

    def _expansion(self, is_quoted: bool) -> None:
        """Passes one, or else one character."""
        start = self._at
        if self._take("\\"):
            if self.text.startswith(_MARK, self._at):
                self.out[start] = "\\\\" if is_quoted else ""
            else:
                self._at += 1
        elif self._take("$(("):
            self._arithmetic()
        elif self._take("$("):
            self.commands(")")
        elif self._take("`"):
            self._backquoted()
        elif self._take("${"):
            self._parameter(is_quoted)
            if _SUBSCRIPT.match(self.text, start):
                self._as_numbers(start)
        else:
            self._at += 1

    def _parameter(self, is_quoted: bool) -> None:
        while self._at < self._end and not self._take("}"):
            if not (is_quoted and self._take("'")):
                self._unquoted()

    def _backquoted(self) -> None:
        found = re.compile(r"(?s)(?:\\.|[^`])*").match(self.text, self._at, self._end)
        body = found[0] if found else ""
        if _MARK in body and "\\" in body:
            raise ValueError("a placeholder cannot stand in `...` with a backslash; write $(...)")
        outer, self._end = self._end, self._at + len(body)
        self.commands("")
        self._at, self._end = self._end + 1, outer

    def _arithmetic(self) -> None:
        start, depth = self._at, 2
        while depth and self._at < self._end:
            depth += {"(": 1, ")": -1}.get(self.text[self._at], 0)
            self._expansion(is_quoted=True)
        self._as_numbers(start, but_for_commands=True)

    def _as_numbers(self, start: int, but_for_commands: bool = False) -> None:
        for at in self.marks(start, self._at):
            if not (but_for_commands and "$(" in self.text[start:at] and at in self.forms):
                self.in_arithmetic.add(at)
                self.forms.pop(at, None)

    def _document(self, here: re.Match[str]) -> None:
        if _MARK in here[2]:
            raise ValueError("a placeholder cannot mark the end of a here-document")
        word = re.sub(r"""['"\\]""", "", here[2])
        indent = "\t*" if here[1] else ""
        last = re.compile(rf"(?m)^{indent}{re.escape(word)}$\n?").search(self.text, self._at)
        end, after = last.span() if last else (self._end, self._end)
        if word == here[2]:
            outer, self._end = self._end, end
            self._double_quoted("")
            self._end = outer
        elif self.marks(self._at, end):
            # Nothing is expanded in a quoted document, so it becomes a plain one with escapes.
            if not re.fullmatch(r"\w+", word):
                raise ValueError(f"end the here-document with a plain word, and not {here[2]}")
            self.out[here.start(2) : here.end(2)] = [word, *[""] * (len(here[2]) - 1)]
            for at in range(self._at, end):
                self.out[at] = re.sub(r"[$`\\]", r"\\\g<0>", self.text[at])
        self._at = after

    def _line_end(self) -> int:
        found = self.text.find("\n", self._at, self._end)
        return self._end if found < 0 else found

    def _take(self, expected: str) -> bool:
        found = self.text.startswith(expected, self._at, self._end)
        self._at += len(expected) * found
        return found
