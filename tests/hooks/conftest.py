import anyio
import pytest

from jobd.hooks.runner import Hooks


@pytest.fixture
def runs():
    """The event and the result of each run, as metrics hear of them."""
    return []


@pytest.fixture
async def hooks(runs):
    hooks = Hooks(lambda event, result, seconds: runs.append((event, result)))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(hooks.run)
        yield hooks
        tasks.cancel_scope.cancel()
