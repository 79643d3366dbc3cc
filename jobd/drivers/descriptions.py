"""Job descriptions: a driver's Jinja template, or the one that a site puts in its place."""

import shlex
import traceback
from functools import cached_property
from pathlib import Path

import jinja2

from jobd.drivers.contract import DriverError
from jobd.wire.text import decode_text

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jobd.drivers"),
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

    def __init__(self, built_in: str, path: str | None) -> None:
        self._built_in = built_in
        self._path = path

    def fill(self, frame: str, **values: object) -> str:
        """Raises DriverError, with the file and the line at fault."""
        quoted = shlex.quote(frame)
        where = f"template {self._path or self._built_in}"
        try:
            text = self._compiled.render(frame=quoted, **values)
        except OSError as error:
            raise DriverError(f"{where}: {error.strerror or f'cannot find {error}'}") from None
        except Exception as error:  # A template's expressions can raise anything.
            raise DriverError(f"{where}{_line_of(error)}: {error}") from None
        if quoted not in text:
            raise DriverError(f'{where}: it never runs the job; add {{% include "run.j2" %}}')
        return text

    @cached_property
    def _compiled(self) -> jinja2.Template:
        if self._path is None:
            return _TEMPLATES.get_template(self._built_in)
        return _TEMPLATES.from_string(decode_text(Path(self._path).read_bytes()))


def _line_of(error: Exception) -> str:
    if isinstance(error, jinja2.TemplateSyntaxError):
        return f", line {error.lineno}"
    stack = traceback.extract_tb(error.__traceback__)
    lines = [entry.lineno for entry in stack if entry.filename == "<template>"]
    return f", line {lines[-1]}" if lines else ""
