"""Stream: a model whose state is carried from each step to the next."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, overload

from numpy.typing import ArrayLike, NDArray

from . import _engine
from ._sources import FilePath, encodePath

Frames = Mapping[str, ArrayLike]
Results = dict[str, NDArray[Any]]


class Stream:
    """A sequence under way, from Net.openStream. A call that raises leaves the state as it was.

    Any number of streams may run at once, but each serves one thread at a time.
    """

    def __init__(self, stream: _engine.Stream, frames: tuple[str, ...], outputs: tuple[str, ...]) -> None:
        self._stream, self._frames, self._outputs = stream, frames, outputs

    @overload
    def step(self, frame: Frames) -> Results: ...
    @overload
    def step(self, frame: ArrayLike) -> NDArray[Any]: ...
    def step(self, frame: Frames | ArrayLike) -> Results | NDArray[Any]:
        """Feeds a frame, and gives the first output that is not state. A dict of frames gives a dict of them all.

        An output with an axis of time has the positions that the frames so far determine and that no earlier step
        gave, which may be none.
        """
        if isinstance(frame, Mapping):
            return stepTogether([self], [frame])[0]
        return self._stream.step(frame)

    def flush(self) -> NDArray[Any]:
        """Ends the sequence, and gives the positions that were waiting for later frames. The next step begins anew."""
        return self._stream.flush()

    def flushAll(self) -> Results:
        """As flush, for every output that is not state."""
        return self._named(self._stream.flushAll())

    def reset(self) -> None:
        """Goes back to before the first step."""
        self._stream.reset()

    def fork(self) -> "Stream":
        """A separate stream that continues from here. No state is copied."""
        return Stream(self._stream.fork(), self._frames, self._outputs)

    __copy__ = fork

    @overload
    def save(self) -> bytes: ...
    @overload
    def save(self, path: FilePath) -> None: ...
    def save(self, path: FilePath | None = None) -> bytes | None:
        """Gives the state as bytes, or writes it to a file, whole or not at all. C++ has the same format."""
        if path is None:
            return self._stream.save()
        self._stream.saveFile(encodePath(path))
        return None

    def restore(self, state: bytes | bytearray | memoryview | FilePath) -> None:
        """Continues from a state that a stream of this model saved. A damaged or foreign one is an InputError."""
        if isinstance(state, str | os.PathLike):
            self._stream.restoreFile(encodePath(state))
        else:
            self._stream.restore(memoryview(state).tobytes())

    def setTimeLimit(self, seconds: float) -> None:
        """As on a Net, for each step."""
        self._stream.setTimeLimit(seconds)

    def setCancelToken(self, token: _engine.CancelToken) -> None:
        self._stream.setCancelToken(token)

    def describe(self, *frameShapes: Sequence[int]) -> _engine.StreamInfo:
        """What the stream does with frames of these shapes; by default, with those so far or those of the model."""
        return self._stream.describe(frameShapes)

    def steps(self) -> int:
        """The steps since the start."""
        return self._stream.steps()

    def batchObstacle(self) -> str:
        """Why stepTogether couldn't join frames like the last one into a batch, or "" if it could."""
        return self._stream.batchObstacle()

    @staticmethod
    def stepTogether(streams: Sequence["Stream"], frames: Sequence[Any]) -> list[Any]:
        """The same as gyre.stepTogether."""
        return stepTogether(streams, frames)

    def _ordered(self, frames: Frames) -> list[ArrayLike]:
        if not isinstance(frames, Mapping) or frames.keys() != set(self._frames):
            given = list(frames) if isinstance(frames, Mapping) else "an array"
            raise _engine.InputError(f"a step was given {given}, expected the frames {list(self._frames)}")
        return [frames[name] for name in self._frames]

    def _named(self, outputs: Sequence[NDArray[Any] | None]) -> Results:
        return {name: output for name, output in zip(self._outputs, outputs, strict=True) if output is not None}


@overload
def stepTogether(streams: Sequence[Stream], frames: Sequence[Frames]) -> list[Results]: ...
@overload
def stepTogether(streams: Sequence[Stream], frames: Sequence[ArrayLike]) -> list[NDArray[Any]]: ...
def stepTogether(streams: Sequence[Stream], frames: Sequence[Any]) -> list[Results] | list[NDArray[Any]]:
    """Steps streams[k] with frames[k]: all of them, or after an error none.

    Streams that were opened alike and have frames of one shape share each read of the weights, if the model allows.
    """
    if len(streams) != len(frames):
        raise _engine.InputError(f"{len(streams)} streams were given frames for {len(frames)}")
    engines = [stream._stream for stream in streams]
    if len(frames) == 0 or not isinstance(frames[0], Mapping):
        return _engine.Stream.stepTogether(engines, list(frames))
    ordered = [stream._ordered(frame) for stream, frame in zip(streams, frames, strict=True)]
    outputs = _engine.Stream.stepAllTogether(engines, ordered)
    return [stream._named(output) for stream, output in zip(streams, outputs, strict=True)]
