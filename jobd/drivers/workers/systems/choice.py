"""Which system a backend's workers run on."""

from jobd.drivers.base import Driver
from jobd.drivers.gridengine.driver import GridEngineDriver
from jobd.drivers.loadleveler.driver import LoadLevelerDriver
from jobd.drivers.lsf.driver import LsfDriver
from jobd.drivers.pbsfamily.driver import FamilyDriver
from jobd.drivers.slurm.driver import SlurmDriver
from jobd.drivers.workers.systems.base import System
from jobd.drivers.workers.systems.gridengine import GridEngine
from jobd.drivers.workers.systems.loadleveler import LoadLeveler
from jobd.drivers.workers.systems.lsf import Lsf
from jobd.drivers.workers.systems.pbs import Pbs
from jobd.drivers.workers.systems.slurm import Slurm

_BY_DRIVER: dict[type[Driver], type[System]] = {
    SlurmDriver: Slurm,
    GridEngineDriver: GridEngine,
    FamilyDriver: Pbs,
    LsfDriver: Lsf,
    LoadLevelerDriver: LoadLeveler,
}


def system_of(parent: Driver) -> System:
    return next((it for kind, it in _BY_DRIVER.items() if isinstance(parent, kind)), System)(parent)
