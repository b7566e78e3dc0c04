"""Runs Swarmflow activities that are written in Python. It hosts no workflows, and does not import JAX."""

from swarmflow.worker.activity import ActivityContext, ActivityInfo
from swarmflow.worker.client import Client, RpcError
from swarmflow.worker.failures import ApplicationError, CanceledError
from swarmflow.worker.network import Credentials
from swarmflow.worker.worker import Worker

__all__ = [
    "ActivityContext",
    "ActivityInfo",
    "ApplicationError",
    "CanceledError",
    "Client",
    "Credentials",
    "RpcError",
    "Worker",
]
