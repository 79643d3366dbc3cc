"""A reader who types the manual's examples into a shell."""

import subprocess

from tests.manual.pages import blocks

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
SHELL = ("bash", "-e")
_DONE = "-- the reader has the prompt again --\n"


class Terminal:
    """Drives one `SHELL`, so variables and the directory last from one example to the next."""

    def __init__(self, shell):
        self._shell = shell

    def type(self, commands):
        """What the commands print, on either stream. Each must succeed."""
        self._shell.stdin.write(f"{{\n{commands}\n}} </dev/null\nprintf %s '{_DONE}'\n")
        self._shell.stdin.flush()
        shown = ""
        while not shown.endswith(_DONE):
            line = self._shell.stdout.readline()
            assert line, f"one of these commands failed:\n{commands}\nThey printed:\n{shown}"
            shown += line
        shown = shown.removesuffix(_DONE)
        print(commands, shown, sep="\n")  # For the report of a failure.
        return shown

    def write(self, path, text, mode="644"):
        self.type(f"install -D -m {mode} /dev/stdin {path} <<'END OF FILE'\n{text}END OF FILE")

    def configure(self, page, heading=None):
        [settings] = blocks(page, "toml", heading)
        self.write("~/.config/jobd/config.toml", settings)

    def follow(self, page, heading=None):
        """Types the page's commands, or one section's. They must print what its `text` shows."""
        commands = blocks(page, "sh", heading)
        assert commands, f"{page} has no commands under {heading!r}"
        shown = "".join(map(self.type, commands))
        for line in "".join(blocks(page, "text", heading)).splitlines():
            assert " ".join(line.split()) in " ".join(shown.split())
        return shown
