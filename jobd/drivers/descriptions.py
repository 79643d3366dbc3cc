"""Job descriptions: a driver's Jinja template, or the one that a site puts in its place."""

import shlex
import traceback
from functools import cached_property
from pathlib import Path

import jinja2

from jobd.drivers.contract import DriverError
from jobd.wire.text import decode_text

_OWN = jinja2.PackageLoader("jobd.drivers")
_TEMPLATES = jinja2.Environment(
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
    # The usual `{#` would cut into shell such as `${#name}`.
    comment_start_string="{##",
    comment_end_string="##}",
)


class Template:
    """A site's file is read on first use, and again each time until it compiles."""

    def __init__(self, built_in: str, path: str | None, *folders: str) -> None:
        """`folders` are the driver's own, and are searched before jobd's templates."""
        self._built_in = built_in
        self._path = path
        self._where = f"template {path or built_in}"
        self._templates = _TEMPLATES.overlay(
            loader=jinja2.ChoiceLoader([jinja2.FileSystemLoader(folders), _OWN])
        )

    def fill(self, frame: str, **values: object) -> str:
        quoted = shlex.quote(frame)
        text = self.render(frame=quoted, **values)
        if quoted not in text:
            advice = 'add {% include "run.j2" %}'
            raise DriverError(f"{self._where}: it never runs the job; {advice}")
        return text

    def render(self, **values: object) -> str:
        """Raises DriverError, with the file and the line at fault."""
        where = self._where
        try:
            return self._compiled.render(**values)
        except OSError as error:
            raise DriverError(f"{where}: {error.strerror or f'cannot find {error}'}") from None
        except Exception as error:  # A template's expressions can raise anything.
            raise DriverError(f"{where}{_line_of(error)}: {error}") from None

    @cached_property
    def _compiled(self) -> jinja2.Template:
        if self._path is None:
            return self._templates.get_template(self._built_in)
        return self._templates.from_string(decode_text(Path(self._path).read_bytes()))


def _line_of(error: Exception) -> str:
    if isinstance(error, jinja2.TemplateSyntaxError):
        return f", line {error.lineno}"
    stack = traceback.extract_tb(error.__traceback__)
    lines = [entry.lineno for entry in stack if entry.filename == "<template>"]
    return f", line {lines[-1]}" if lines else ""
