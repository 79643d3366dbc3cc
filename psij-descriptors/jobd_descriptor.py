"""PSI/J looks for this folder on `sys.path`, and for the executor's class beside it."""

from packaging.version import Version
from psij.descriptor import Descriptor

from jobd import __version__

__PSI_J_EXECUTORS__ = [
    Descriptor(name="jobd", version=Version(__version__), cls="jobd.workflows.psij.JobdExecutor")
]
