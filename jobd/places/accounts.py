"""Who jobs are at a place, and what the daemon has there besides files."""

import os
import sys
from collections.abc import Mapping

from jobd.host import users


class Accounts:
    """Those of this machine. A uid is always this machine's, even for a job that runs elsewhere."""

    is_remote = False

    def user_name(self, uid: int) -> str:
        return users.user_name(uid)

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


OWN_ACCOUNTS = Accounts()
