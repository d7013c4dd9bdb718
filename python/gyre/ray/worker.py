"""The actor behind a StreamPool. It holds nothing that the pool can't give it again."""

from dataclasses import dataclass, field
from enum import Enum
from itertools import zip_longest
from typing import Any

from .. import Error, Net, Stream, stepTogether
from .predictor import assignedThreads


class Command(Enum):
    """What a stream can be asked in place of a step. Anything else is a frame."""

    FLUSH = "flush"
    FLUSH_ALL = "flushAll"
    SAVE = "save"


@dataclass
class Checkpoint:
    """The way to a stream's present state: a saved state, or None for the start, and the calls that followed it."""

    state: bytes | None = None
    calls: list[Any] = field(default_factory=list)


@dataclass
class Request:
    """The calls that wait for one stream. `number` counts its requests, so that none is applied twice or skipped."""

    stream: int
    number: int
    calls: list[Any]
    wantsState: bool
    checkpoint: Checkpoint | None = None


@dataclass
class Reply:
    """For each call its result or its Error, and the state afterwards if that was wanted."""

    results: list[Any]
    state: bytes | None = None


def _call(stream: Stream, call: Any) -> Any:
    return getattr(stream, call.value)() if isinstance(call, Command) else stream.step(call)


def _callTogether(streams: list[Stream], calls: list[Any]) -> list[Any]:
    if len({type(call) for call in calls}) == 1 and not isinstance(calls[0], Command):
        try:
            return stepTogether(streams, calls)
        except Error:
            pass  # No stream has changed. One by one, only the bad frames fail.
    results = []
    for stream, call in zip(streams, calls, strict=True):
        try:
            results.append(_call(stream, call))
        except Error as error:
            results.append(error)
    return results


class StreamWorker:
    def __init__(self, net: Net, options: dict[str, Any]) -> None:
        net.setNumThreads(assignedThreads())
        self._fresh = net.openStream(**options)
        # Each stream, with the number of the request that it expects next.
        self._streams: dict[int, tuple[Stream, int]] = {}

    def serve(self, requests: list[Request], closed: list[int]) -> list[Reply | None]:
        """Steps the requests' first frames together, then their second, and so on.

        A request gets None if this worker hasn't the state that it continues from, and needs its checkpoint.
        """
        for key in closed:
            self._streams.pop(key, None)
        streams = [self._streamFor(request) for request in requests]
        replies = [None if stream is None else Reply([]) for stream in streams]
        served = [(q, s, r) for q, s, r in zip(requests, streams, replies, strict=True) if s and r]
        for calls in zip_longest(*(request.calls for request, _, _ in served)):
            due = [(s, r, call) for (_, s, r), call in zip(served, calls, strict=True) if call is not None]
            results = _callTogether([stream for stream, _, _ in due], [call for _, _, call in due])
            for (_, reply, _), result in zip(due, results, strict=True):
                reply.results.append(result)
        for request, stream, reply in served:
            self._streams[request.stream] = stream, request.number + 1
            reply.state = stream.save() if request.wantsState else None
        return replies

    def _streamFor(self, request: Request) -> Stream | None:
        stream, expected = self._streams.pop(request.stream, (None, 0))
        if request.checkpoint is None:
            return stream if request.number == expected else None
        stream = self._fresh.fork()
        if request.checkpoint.state is not None:
            stream.restore(request.checkpoint.state)
        for call in request.checkpoint.calls:
            _call(stream, call)
        return stream
