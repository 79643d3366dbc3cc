"""Output that was captured from real batch systems."""

import re
from pathlib import Path

from jobd.host.commands import Completed


def read_capture(path: Path, program: str) -> Completed:
    head, stdout, stderr = re.split(r"^--- std(?:out|err)\n", path.read_text(), flags=re.MULTILINE)
    return Completed(
        program, int(re.search(r"^exit: (\d+)", head, re.MULTILINE)[1]), stdout, stderr
    )
