"""Live streams on Ray actors. Ray places the actors and restarts them; the pool keeps what a restarted one needs."""

import itertools
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from types import TracebackType
from typing import Any, Self

import numpy as np
import ray

from .. import Error, InputError, Net
from .worker import Checkpoint, Command, Reply, Request, StreamWorker

# How often Ray sends one batch again after a worker's death. A frame that kills every worker must fail in the end.
_RETRIES = 3
# submit blocks while so many calls wait for a worker, which bounds the memory of a source that is too fast.
_MOST_WAITING = 1024

_Waiting = dict["RemoteStream", list[tuple[Any, Future[Any]]]]


class RemoteStream:
    """A stream on one of a pool's workers, from StreamPool.open. Its calls are applied in the order they are made."""

    def __init__(self, link: "_Link", key: int, state: bytes | None) -> None:
        self._link, self._key = link, key
        # Only the link's thread uses these two.
        self._checkpoint, self._requests = Checkpoint(state), 0

    def submit(self, frame: Any) -> Future[Any]:
        """Queues a copy of a frame, or of a dict of frames. The future gives what Stream.step would, or its error."""
        if isinstance(frame, Mapping):
            return self._link.send(self, {name: np.asarray(value).copy() for name, value in frame.items()})
        return self._link.send(self, np.asarray(frame).copy())

    def step(self, frame: Any) -> Any:
        """As Stream.step."""
        return self.submit(frame).result()

    def flush(self) -> Any:
        """As Stream.flush."""
        return self._link.send(self, Command.FLUSH).result()

    def flushAll(self) -> Any:
        """As Stream.flushAll."""
        return self._link.send(self, Command.FLUSH_ALL).result()

    def save(self) -> bytes:
        """The state after the frames so far, for StreamPool.open or Stream.restore."""
        state: bytes = self._link.send(self, Command.SAVE).result()
        return state

    def close(self) -> None:
        """Frees the stream, once the frames that it has been given are done."""
        self._link.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: type[BaseException] | BaseException | TracebackType | None) -> None:
        self.close()


class _Link:
    """One actor, and a thread that sends it whatever has arrived while it was busy."""

    def __init__(self, actor: Any, saveEvery: int) -> None:
        self.streams: set[RemoteStream] = set()
        self._actor, self._saveEvery = actor, saveEvery
        self._changed = threading.Condition()
        self._waiting: _Waiting = {}
        self._waitingCalls = 0
        self._closed: list[int] = []
        self._isStopping = False
        self._thread = threading.Thread(target=self._serve, name="gyre stream pool", daemon=True)
        self._thread.start()

    def send(self, stream: RemoteStream, call: Any) -> Future[Any]:
        future: Future[Any] = Future()
        # A later frame needs this one's state, so the call can't be cancelled.
        future.set_running_or_notify_cancel()
        with self._changed:
            # A future's callback runs on the link's own thread, which must never wait for itself.
            if threading.current_thread() is not self._thread:
                self._changed.wait_for(lambda: self._waitingCalls < _MOST_WAITING)
            if self._isStopping or stream not in self.streams:
                raise InputError("the stream is closed")
            self._waiting.setdefault(stream, []).append((call, future))
            self._waitingCalls += 1
            self._changed.notify_all()
        return future

    def remove(self, stream: RemoteStream) -> None:
        with self._changed:
            self.streams.discard(stream)
            self._closed.append(stream._key)

    def stop(self) -> None:
        with self._changed:
            self._isStopping = True
            self._changed.notify_all()
        self._thread.join()
        ray.kill(self._actor)

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._isStopping)
                batch, self._waiting, self._waitingCalls = self._waiting, {}, 0
                # A stream that was closed with frames still waiting is freed with the next batch.
                busy = {stream._key for stream in batch}
                closed = [key for key in self._closed if key not in busy]
                self._closed = [key for key in self._closed if key in busy]
                self._changed.notify_all()
            if not batch:
                return
            try:
                self._exchange(batch, closed)
            except Exception as error:
                self._fail(batch, error)

    def _exchange(self, batch: _Waiting, closed: list[int]) -> None:
        """Takes each stream out of `batch` as its calls are answered."""
        isResent = False
        while batch:
            requests = [self._request(stream, [call for call, _ in calls], isResent) for stream, calls in batch.items()]
            replies = ray.get(self._actor.serve.remote(requests, closed))
            for stream, reply in zip(list(batch), replies, strict=True):
                if reply is not None:
                    self._deliver(stream, batch.pop(stream), reply)
            isResent = True

    def _request(self, stream: RemoteStream, calls: list[Any], isResent: bool) -> Request:
        wantsState = len(stream._checkpoint.calls) + len(calls) >= self._saveEvery
        checkpoint = stream._checkpoint if isResent or stream._requests == 0 else None
        return Request(stream._key, stream._requests, calls, wantsState, checkpoint)

    @staticmethod
    def _deliver(stream: RemoteStream, calls: list[tuple[Any, Future[Any]]], reply: Reply) -> None:
        stream._requests += 1
        if reply.state is not None:
            stream._checkpoint = Checkpoint(reply.state)
        for (call, future), result in zip(calls, reply.results, strict=True):
            if isinstance(result, Error):
                future.set_exception(result)
                continue
            if reply.state is None:
                stream._checkpoint.calls.append(call)
            future.set_result(result)

    def _fail(self, batch: _Waiting, error: Exception) -> None:
        """Closes these streams, since their later frames would follow a gap."""
        with self._changed:
            for stream, calls in batch.items():
                calls.extend(self._waiting.pop(stream, []))
                self.remove(stream)
            self._waitingCalls = sum(map(len, self._waiting.values()))
            self._changed.notify_all()
        for _, future in itertools.chain(*batch.values()):
            future.set_exception(error)


class StreamPool:
    """Streams of one model, on Ray actors. Frames that wait for the same worker are stepped as a batch.

    When a worker dies, Ray starts another on any node. Its streams go on from their last saved states, after the frames
    since then have been fed again, so each frame gives exactly one result. Any thread may use the pool.

    workers: The number of actors.
    cpus: The CPUs, and so the threads, of each.
    saveEvery: The frames after which a stream's state is saved. This process keeps the state and the frames since.
    actorOptions: Further options for Ray's actors, such as num_gpus or scheduling_strategy.
    options: Those of Net.openStream.
    """

    def __init__(
        self,
        net: Net,
        workers: int = 1,
        cpus: float = 1,
        saveEvery: int = 32,
        actorOptions: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if workers < 1 or saveEvery < 1:
            raise InputError(f"workers is {workers} and saveEvery is {saveEvery}, expected 1 or more of each")
        # Wrong options and states are refused here, rather than on a worker.
        self._local = net.openStream(**options)
        # Ray needs the model for as long as it may restart an actor.
        self._model = ray.put(net)
        settings = {"num_cpus": cpus, "max_restarts": -1, "max_task_retries": _RETRIES, **(actorOptions or {})}
        actorClass = ray.remote(**settings)(StreamWorker)
        self._links = [_Link(actorClass.remote(self._model, options), saveEvery) for _ in range(workers)]
        self._keys = itertools.count()

    def open(self, state: bytes | None = None) -> RemoteStream:
        """A stream on the worker that has the fewest, from the start or from a saved state."""
        if state is not None:
            self._local.fork().restore(state)
        link = min(self._links, key=lambda link: len(link.streams))
        stream = RemoteStream(link, next(self._keys), state)
        link.streams.add(stream)
        return stream

    def close(self) -> None:
        """Waits for the frames that have been submitted, and ends the workers."""
        for link in self._links:
            link.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: type[BaseException] | BaseException | TracebackType | None) -> None:
        self.close()
