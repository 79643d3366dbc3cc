from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from tests.clusters.servers import public_directory, require
from tests.harness import Daemon
from tests.service.support import Notebook, account, group, seen_by


@pytest.fixture(scope="session")
def people():
    """Ann is in the team, Bob is not, Ada is an administrator, and Sam is not served."""
    require("of other users", "useradd", "curl")
    with ExitStack() as stack:
        staff, team, admins, others = (stack.enter_context(group()) for _ in range(4))
        members = {"ann": (staff, team), "bob": (staff,), "ada": (others, admins), "sam": (others,)}
        accounts = {name: stack.enter_context(account(*of)) for name, of in members.items()}
        access = {"users": [f"@{staff}"], "admins": [f"@{admins}"], "run_as": "caller"}
        yield SimpleNamespace(**accounts, staff=staff, team=team, access=access)


@pytest.fixture
def open_daemon(people):
    """A daemon for those people, not yet started, in a place that they can reach."""
    with (
        public_directory("service-") as root,
        closing(Daemon(root, access=people.access)) as daemon,
    ):
        yield daemon


@pytest.fixture
def site(open_daemon, people):
    views = {
        name: seen_by(getattr(people, name), open_daemon) for name in ("ann", "bob", "ada", "sam")
    }
    return SimpleNamespace(daemon=open_daemon.start(), **views)


@pytest.fixture
def notebook(tmp_path):
    return Notebook(tmp_path / "notebook")
