"""A worker's script, which carries all of its code.

So a node needs nothing but a Python, and an upgrade of jobd changes no worker that is running.
"""

import ast
import base64
import io
import zipfile
from functools import cache
from importlib.resources import files

# Its arguments are the Python to use and the worker's settings. `.FAILED` gives the job's message.
_SCRIPT = """\
#!/bin/sh
set -- "${{1:-$JOBD_PYTHON}}" "$2"
"$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' </dev/null || {{
    found=$("$1" -V 2>&1) && found="is $found" || found='cannot be run'
    echo "a worker needs Python 3.11 or newer, but on $(uname -n), $1 $found; name another" \\
        'with `python` in the table of the workers backend' | tee "$JOBD_DIR/.FAILED" >&2
    exit 1
}}
exec "$1" -IS -X utf8 - "$2" <<'END'
import base64, io, signal, sys, tempfile, zipfile
signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT, signal.SIGHUP))
scratch = tempfile.mkdtemp(prefix="jobd-worker-")
zipfile.ZipFile(io.BytesIO(base64.b64decode('''
{archive}'''))).extractall(scratch)
sys.path.append(scratch)
from jobd.drivers.workers.worker import main
main(scratch, sys.argv[1])
END
"""
_FIRST = "jobd.drivers.workers.worker"


def _source(module: str) -> str | None:
    file = files("jobd").joinpath(module.removeprefix("jobd.").replace(".", "/") + ".py")
    return file.read_text() if file.is_file() else None


def sources() -> dict[str, str]:
    """The worker's module and all of jobd's that it imports, by name."""
    found, pending = dict[str, str](), [_FIRST]
    while pending:
        if (module := pending.pop()) in found or (text := _source(module)) is None:
            continue
        found[module] = text
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("jobd."):
                pending += [f"{node.module}", *(f"{node.module}.{n.name}" for n in node.names)]
    return found


@cache
def script() -> str:
    """A driver asks for it when it is made, while the installation is still the daemon's own."""
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
        modules = sources()
        packages = {name.rsplit(".", up)[0] for name in modules for up in (1, 2, 3)}
        modules |= {f"{name}.__init__": "" for name in packages}
        for module, text in sorted(modules.items()):
            # With no date, so that the store holds one copy for all workers.
            entry = zipfile.ZipInfo(module.replace(".", "/") + ".py")
            packed.writestr(entry, text, zipfile.ZIP_DEFLATED)
    return _SCRIPT.format(archive=base64.encodebytes(archive.getvalue()).decode())
