"""Who jobs are at a place, and what the daemon has there besides files."""

import os
import sys
from collections.abc import Mapping

from jobd.host import users


class Accounts:
    """Those of this machine. A uid is always this machine's, even for a job that runs elsewhere.

    Those of a remote place raise AgentError until it has first been reached.
    """

    is_remote = False

    async def ready(self) -> None:
        """Returns once the rest can be asked, or raises AgentError."""

    def user_name(self, uid: int) -> str:
        return users.user_name(uid)

    def user_id(self, uid: int) -> int:
        """The number by which the place knows that user."""
        return uid

    def login_environment(self, uid: int) -> dict[str, str]:
        return users.login_environment(uid)

    @property
    def environ(self) -> Mapping[str, str]:
        """The variables from which batch commands get those that locate the batch system."""
        return os.environ

    @property
    def host(self) -> str:
        """Where batch commands run."""
        return os.uname().nodename

    @property
    def python(self) -> str:
        return sys.executable

    @property
    def library(self) -> str:
        """Where that Python finds jobd's code."""
        return os.path.dirname(os.path.dirname(os.path.dirname(__file__)))

    def base_environment(self, uid: int) -> dict[str, str]:
        """What lies under a job's stored variables. A remote job has none of its caller's."""
        if not self.is_remote:
            return {}
        own = {"JOBD_PYTHON": self.python, "JOBD_LIBRARY": self.library}
        return self.login_environment(uid) | own


OWN_ACCOUNTS = Accounts()
