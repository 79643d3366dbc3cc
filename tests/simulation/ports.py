"""What the production effects call, answered by the simulated world and on its clock."""

from jobd.drivers.contract import Capabilities, Verb
from jobd.host.agents import AgentError
from jobd.jobdirs import collection, inputs, markers, prepare, removal
from jobd.jobdirs.records import Trouble

CAN = Capabilities(verbs=frozenset(Verb), time_limit_unit=60)


class Call:
    """An effect awaits this. The daemon makes the call a little later, and then resumes it."""

    def __init__(self, work, *arguments, outlives_the_daemon=True, usual=0.05):
        self.work, self.arguments = work, arguments
        self.outlives_the_daemon, self.usual = outlives_the_daemon, usual

    def __await__(self):
        return (yield self)


class Store:
    def __init__(self, read):
        self._read = read

    async def read(self, reading):
        return self._read(reading)


class Files:
    """Stands for the agents that do file work."""

    def __init__(self, disk):
        self._disk = disk

    async def call(self, uid, job, function, layout, *arguments):
        answer = await self._do(function, *arguments)
        if isinstance(answer, Trouble):
            raise AgentError(answer.message)
        return answer

    async def _do(self, function, *arguments):
        match function:
            case prepare.prepare:
                token, preparations, _ = arguments
                return await Call(self._disk.prepare, token, [each.job for each in preparations])
            case inputs.stage | collection.collect:
                work = self._disk.stage if function is inputs.stage else self._disk.collect
                return await Call(work, *arguments, outlives_the_daemon=False, usual=0.5)
            case markers.inspect:
                return await Call(self._disk.inspect, *arguments)
            case removal.remove:
                jobs = [each.job for each in arguments[0]]
                await Call(self._disk.begin_removal, jobs, outlives_the_daemon=False, usual=3)
                return await Call(self._disk.remove, jobs, outlives_the_daemon=False)
        return None


class Driver:
    capabilities = CAN

    def __init__(self, batch):
        self._batch = batch

    def slots_for(self, indices):
        return None

    async def submit(self, submissions):
        return await Call(lambda: [*map(self._batch.submit, submissions)])

    async def observe(self, attempts):
        return await Call(self._batch.observe, attempts)

    async def node_health(self, attempts):
        return await Call(self._batch.survey)

    async def control(self, action, attempts):
        if action.verb is Verb.CANCEL:
            await Call(self._batch.cancel, attempts)
        elif action.signal != "URG":
            # A command that had yet to reach the batch system dies with its agent.
            await Call(self._batch.controls.obey, action, attempts, outlives_the_daemon=False)


class Nobody:
    """Stands for the watchers and the hooks."""

    def watch(self, folders):
        pass

    async def objections_to_cleanup(self, jobs):
        return {}
