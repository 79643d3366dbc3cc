"""Running sbatch for one submission, for real or as a trial."""

import os
from contextlib import suppress

from jobd.drivers.batch import NotStarted
from jobd.drivers.contract import Accepted, DriverError, Lasting, Refused, SubmitAnswer
from jobd.drivers.directives import avoided
from jobd.drivers.skeleton import QueueDriver
from jobd.drivers.slurm import replies
from jobd.drivers.slurm.queue import Job
from jobd.drivers.slurm.sending import Sending

_FILE_PATIENCE = 5.0  # Seconds, for a look at a user's file.
_OPENABLE = """for file; do
    [ "$file" = /dev/null ] || { [ -f "$file" ] && [ -w "$file" ]; } ||
        { [ ! -e "$file" ] && [ -d "${file%/*}/" ] && [ -w "${file%/*}/" ]; } || exit 1
done"""


class Sbatch:
    def __init__(self, driver: QueueDriver[Job], order: Sending, keep_local: bool) -> None:
        self._driver, self._order, self._keep_local = driver, order, keep_local
        self._submission, self._site = order.submission, order.site

    async def send(self, description: str) -> SubmitAnswer:
        submission, order = self._submission, self._order
        arguments = order.arguments(await self._if_openable(order.own_files()))
        arguments += self._cluster()
        script = await self._driver.save_description(submission, description)
        arguments += await self._avoidance(arguments, script)
        done = await self._driver.command(
            "sbatch", *arguments, script, uid=submission.uid, group=submission.resources.group,
            env=order.variables(), umask=order.umask, give_up_on=replies.RETRYING,
        )  # fmt: skip
        if not isinstance(job := replies.submitted(done), str):
            return job
        handle: dict[str, object] = {"version": 1, "id": job, "array": bool(order.slots)}
        if order.spare is not None:
            handle["spare"] = order.spare
        ids = [f"{job}_{slot}" for slot in order.slots] or [job]
        return Accepted(handle, ids, replies.warning(done))

    async def rehearse(self) -> Refused | str | None:
        submission = self._submission
        done = await self._driver.command(
            "sbatch", "--test-only", *self._order.arguments(), *self._cluster(),
            stdin=self._driver.describe(submission), uid=submission.uid,
            group=submission.resources.group, give_up_on=replies.RETRYING,
        )  # fmt: skip
        if done.status == 0:
            return replies.warning(done)
        # A trial also fails for what a real job would only wait for.
        answer = replies.submitted(done)
        if isinstance(answer, Refused) and answer.lasting is Lasting.FOR_GOOD:
            return answer
        return f"Slurm could not run this now, and may refuse it: {done.complaint}"

    def _cluster(self) -> list[str]:
        if self._keep_local and self._site.cluster is None:
            raise NotStarted("scontrol has not given the cluster's name, for keep_local")
        local = self._keep_local and self._site.accounting
        return [f"--clusters={self._site.cluster}"] if local else []

    async def _if_openable(self, files: tuple[str, str] | None) -> tuple[str, str] | None:
        """Slurm fails a job without a word if it cannot open a file, where the frame says why."""
        submission = self._submission
        if files is None or any("%" in os.path.dirname(each).replace("%%", "") for each in files):
            return None
        with suppress(DriverError):
            done = await self._driver.command(
                "/bin/sh", "-c", _OPENABLE, "sh", *(each.replace("%%", "%") for each in files),
                uid=submission.uid, group=submission.resources.group, timeout=_FILE_PATIENCE,
            )  # fmt: skip
            return files if done.status == 0 else None
        return None

    async def _avoidance(self, arguments: list[str], script: str) -> list[str]:
        """`--exclude` is a demand, so it is made only where Slurm says that it can be met."""
        submission = self._submission
        if not (nodes := avoided(submission.resources)):
            return []
        own = self._order.request.get("exclude")
        exclude = f"--exclude={','.join([own, *nodes] if own else nodes)}"
        with suppress(DriverError):
            trial = await self._driver.command(
                "sbatch", "--test-only", *arguments, exclude, script, uid=submission.uid
            )
            return [exclude] if trial.status == 0 else []
        return []
