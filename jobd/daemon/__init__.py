"""Wiring, start-up and signals."""

from jobd.daemon.checking import Finding, check
from jobd.daemon.settings import StartError
from jobd.daemon.starting import serve

__all__ = ["Finding", "StartError", "check", "serve"]
