"""A user's program, which must work whichever of the client and the daemon is the newer."""

import asyncio
import sys

from jobd import AsyncClient, Client, Code, Executor, JobdError, Selector, Spec, State
from jobd.operations import Release

client = Client(start=False)
job = client.submit(Spec(command=("echo", "hello"), hold=True))
job.apply(Release())
assert job.wait().state is State.SUCCEEDED
assert job.logs() == b"hello\n"
assert [event.state for event in job.changes()][-1] is State.SUCCEEDED
[attempt] = job.attempts()
assert job.id in [each.id for each in client.jobs(Selector(host=attempt.host))]

sweep = client.submit_many([Spec(command=("sleep", "600"), array="1-2")])
assert client.cancel(sweep).counts == {State.CANCELLED: 2}
try:
    client.job(10**6).show()
    sys.exit("a missing job was shown")
except JobdError as error:
    assert error.code is Code.NOT_FOUND  # noqa: PT017

assert client.status().healthy
assert [backend.name for backend in client.backends()] == ["here"]
assert [node.state for node in client.nodes("here")] == ["up"]
assert sum(row.jobs for row in client.usage()) >= 1
assert asyncio.run(AsyncClient(start=False).status()).pid == client.status().pid
with Executor(client=client) as executor:
    assert executor.submit(pow, 2, 5).result() == 32
