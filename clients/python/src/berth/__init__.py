"""A client for Berth, the headless VM service."""

from .client import Client, Events
from .errors import Error
from .jobs import Job
from .process import CommandFailed, Output, Process, Result
from .vm import TemporaryVm, Vm

__all__ = [
    "Client",
    "CommandFailed",
    "Error",
    "Events",
    "Job",
    "Output",
    "Process",
    "Result",
    "TemporaryVm",
    "Vm",
]
