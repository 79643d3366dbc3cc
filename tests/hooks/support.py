from textwrap import dedent, indent

import anyio

from jobd.hooks.runner import HookSpec
from jobd.host import processes

_IMPORTS = "import copy, json, os, subprocess, sys, time; from jobd.hooks import *\n"


def spec(body, event="submit", name="h", order=1, timeout=60.0):
    """A hook whose function has that body, from line 3."""
    source = f"{_IMPORTS}def hook(event):\n{indent(dedent(body).strip(), '    ')}\n"
    return HookSpec(name, event, source, order, timeout)


def submission(**fields):
    return {"user": "ada", "uid": 1000, "spec": {"command": ["true"], **fields}}


def named(*names):
    return [submission(name=name) for name in names]


def alive(pid):
    return (process := processes.find(pid)) is not None and process.alive


async def until(condition):
    with anyio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.01)
