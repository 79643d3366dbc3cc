"""What clients are shown of a backend's workers. Of another user's, that is only their number."""

from collections import Counter
from collections.abc import Container, Iterator

from jobd.control.service import Service
from jobd.state.job import Caller, Job
from jobd.supervisor.common.books import WORKERS_ON
from jobd.supervisor.following.workers import Worker
from jobd.wire.states import FINAL, ON_A_NODE, State
from jobd.wire.views import Node, WorkersView


def summary(service: Service, name: str) -> WorkersView | None:
    if (terms := service.backend(name).info.capabilities.worker) is None:
        return None
    started = list(_started(service, name))
    live = sum(job.serves == name for job in _live(service))
    return WorkersView(
        on=terms.on,
        running=len(started),
        queued=live - len(started),
        max_workers=terms.most,
        cpus=sum(job.resources.all_cpus for job, _ in started),
        cpus_used=sum(_cpus_used(job, worker) for job, worker in started),
    )


def as_nodes(service: Service, name: str, caller: Caller, visible: Container[int]) -> list[Node]:
    """One for each worker that has started, with those of its jobs that are `visible`."""
    started = (pair for pair in _started(service, name) if _may_see(caller, pair[0]))
    return [_as_node(job, worker, visible) for job, worker in started]


def on_nodes(service: Service, parent: str, caller: Caller) -> Iterator[tuple[str, int]]:
    """The node and id of each worker that occupies one of that backend's."""
    for job in _live(service):
        if job.backend == parent and job.attempt and job.state in ON_A_NODE:
            yield from ((node, job.id) for node in job.attempt.nodes if _may_see(caller, job))


def among_jobs(service: Service, parent: str) -> Counter[State]:
    """How many of that backend's jobs in each state are workers."""
    counts = service.supervisor.core.books.counts
    ended = Counter({state: counts[WORKERS_ON + parent, state] for state in FINAL})
    return ended + Counter(job.state for job in _live(service) if job.backend == parent)


def _live(service: Service) -> Iterator[Job]:
    jobs = service.supervisor.core.books.workers.values()
    return (job for job in jobs if job.state not in FINAL)


def _started(service: Service, name: str) -> Iterator[tuple[Job, Worker]]:
    crew = service.backend(name).crew
    for worker in crew.roster.workers.values() if crew else ():
        job, attempt = worker.job, worker.attempt
        has_started = attempt and (worker.has_spoken or attempt.started_at is not None)
        if job and has_started and not worker.end and job.state not in FINAL:
            yield job, worker


def _occupants(worker: Worker) -> Iterator[Job]:
    return (job for job in worker.jobs.values() if job.state in ON_A_NODE)


def _cpus_used(own: Job, worker: Worker) -> int:
    """One job's start can be heard of before the end of the one whose place it took."""
    return min(sum(job.resources.all_cpus for job in _occupants(worker)), own.resources.all_cpus)


def _may_see(caller: Caller, job: Job) -> bool:
    return caller.admin or caller.runs_as == job.uid


def _as_node(job: Job, worker: Worker, visible: Container[int]) -> Node:
    node = Node(
        name=(worker.attempt and worker.attempt.host) or "unknown",
        state="up",
        native_state=job.state,
        cpus=job.resources.all_cpus,
        cpus_used=_cpus_used(job, worker),
        memory_bytes=job.resources.memory,
        queues=(job.resources.queue,) if job.resources.queue else (),
        jobs=tuple(sorted(each.id for each in _occupants(worker) if each.id in visible)),
        workers=(job.id,),
    )
    if worker.is_silent:
        node.state, node.reason = "down", "it has gone silent"
    elif not worker.takes_jobs:
        why = "it takes no more jobs" if worker.has_spoken else "it is starting"
        node.state, node.reason = "drained", worker.trouble or why
    return node
