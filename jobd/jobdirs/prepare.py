"""Making what an attempt needs before it is sent."""

import os

from msgspec import Struct

from jobd.host.agent import check_fence, fenced, progress
from jobd.jobdirs import attrs, slurm_tools, stamp
from jobd.jobdirs.files import identify, make_folder, replace_file
from jobd.jobdirs.layout import Layout
from jobd.jobdirs.records import Ready, Trouble


class Preparation(Struct, frozen=True):
    job: int
    has_inputs: bool = False  # They have been staged.
    script: str | None = None  # A key into the scripts that the jobs share.
    attrs: dict[str, str] = {}  # Laid over the attribute file. An empty value removes a key.
    is_from_sbatch: bool = False


def prepare(
    layout: Layout, token: str, preparations: list[Preparation], scripts: dict[str, bytes]
) -> list[Ready | Trouble]:
    """One answer for each, in order. Trouble is for good; what may pass is raised."""
    stamp.check(layout, make_home=True)
    for logs in {os.path.dirname(layout.log(each.job, 1, "")) for each in preparations}:
        make_folder(logs, layout.home)
    make_folder(layout.attrs_folder, layout.home)
    _insist_on_room(layout, token)
    if any(each.is_from_sbatch for each in preparations):
        slurm_tools.provide(layout)
    answers: list[Ready | Trouble] = []
    for preparation in preparations:
        check_fence()
        # If it were made again after a purge, it would lack the claim that voided it.
        make_folder(fenced(layout.job_dir(preparation.job, token)), fenced(layout.home))
        if preparation.script is not None:
            script = fenced(layout.script(preparation.job, token))
            replace_file(script, scripts[preparation.script], 0o700)
        answers.append(_lay_attrs(layout, preparation) or _make_workdir(layout, preparation))
        progress()
    return answers


def _insist_on_room(layout: Layout, token: str) -> None:
    """A full disk may still take folders, and every job that was sent would then fail."""
    path = f"{layout.home}/.room.{token}"
    replace_file(path, b"\n")
    os.unlink(path)


def _lay_attrs(layout: Layout, preparation: Preparation) -> Trouble | None:
    if preparation.attrs:
        path = layout.attrs(preparation.job)
        try:
            attrs.update(fenced(path), preparation.attrs)
        except IsADirectoryError:
            return Trouble(f"the attribute file {path} has been replaced by a directory")
    return None


def _make_workdir(layout: Layout, preparation: Preparation) -> Ready | Trouble:
    workdir = layout.workdir(preparation.job)
    if not preparation.has_inputs:
        make_folder(fenced(workdir), fenced(layout.home))
    elif not os.path.lexists(workdir):
        os.rename(layout.staging(preparation.job), fenced(workdir))
    if identity := identify(workdir):
        return Ready(identity)
    return Trouble(f"the working directory {workdir} has been replaced by a link or a file")
