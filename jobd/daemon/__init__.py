"""Wiring, start-up and signals."""

from jobd.daemon.checking import check
from jobd.daemon.findings import Finding
from jobd.daemon.settings import StartError
from jobd.daemon.starting import serve

__all__ = ["Finding", "StartError", "check", "serve"]
