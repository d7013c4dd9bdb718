"""gyre on a Ray cluster: a predictor for Ray Data, and live streams that outlive their workers."""

from .pool import RemoteStream, StreamPool
from .predictor import Predictor, assignedThreads

__all__ = ["Predictor", "RemoteStream", "StreamPool", "assignedThreads"]
