"""Torque's driver, which never packs jobs.

Torque makes an array's jobs in the background after qsub has returned, so a slot that is missing
from a listing might be yet to come.
"""

from jobd.drivers.pbsfamily import variables
from jobd.drivers.pbsfamily.driver import FamilyDriver
from jobd.drivers.torque.dialect import TORQUE


class TorqueDriver(FamilyDriver):
    dialect = TORQUE
    locating_variables = ("PBS_DEFAULT", "PBS_SERVER")
    dropped_variables = variables.ENCLOSING
