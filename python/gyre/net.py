"""Net: a model that is ready to run."""

from collections.abc import Mapping, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _engine
from ._sources import FilePath, ModelBytes, ModelFiles, encodePath
from .stream import Stream
from .targets import CPU_BACKENDS, CPU_TARGETS, CUDA_TARGETS, DNN_BACKEND_CUDA

# cv2.getTickFrequency() counts nanoseconds.
_TICKS_PER_MILLISECOND = 1e6


def _names(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


class Net:
    """A model, from readNet. A call that raises leaves the Net usable.

    A Net serves one thread at a time, so give each thread its own clone(). Any thread may call clone and openStream.
    A pickle holds the model and the settings, but no input and no CancelToken.
    """

    def __init__(self) -> None:
        self._network = _engine.Network()
        self._source: ModelBytes | ModelFiles | None = None

    def __repr__(self) -> str:
        return f"<gyre.Net ({', '.join(map(str, self.inputs()))}) -> ({', '.join(map(str, self.outputs()))})>"

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self._source.read() if self._source else None, "settings": self._network.settingCalls()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._network, self._source = _engine.Network(), state["model"]
        if state["model"]:
            state["model"].loadInto(self._network)
        for method, *arguments in state["settings"]:
            getattr(self._network, method)(*arguments)

    def clone(self) -> "Net":
        """A Net for another thread, with the same settings and no input set. It shares the weights."""
        twin = Net()
        twin._network.copyFrom(self._network)
        twin._source = self._source
        return twin

    __copy__ = clone

    def empty(self) -> bool:
        return self._network.empty()

    def inputs(self) -> list[_engine.TensorInfo]:
        return self._network.inputs()

    def optionalInputs(self) -> list[_engine.TensorInfo]:
        """The inputs that have a default value in the model, which inputs() leaves out."""
        return self._network.optionalInputs()

    def outputs(self) -> list[_engine.TensorInfo]:
        return self._network.outputs()

    def run(self, inputs: Mapping[str, ArrayLike], outputs: Sequence[str] = ()) -> dict[str, NDArray[Any]]:
        """Computes every output, or the named outputs and inner tensors, with their exact types and shapes.

        Floating-point inputs convert to each other, and so do integers. A contiguous array of the input's own type is
        read where it is, so don't change it during the call. It unsets whatever setInput has set.
        """
        if type(inputs) is not dict:
            if not isinstance(inputs, Mapping):
                names = ", ".join(repr(port.name) for port in self.inputs())
                raise _engine.InputError(f"run was given a {type(inputs).__name__}, expected a dict of {names}")
            inputs = dict(inputs)
        return self._network.run(inputs, _names(outputs))

    def openStream(
        self,
        *,
        frames: Sequence[str] = (),
        inputs: Mapping[str, ArrayLike] | None = None,
        state: Mapping[str, str] | None = None,
        carriedLayers: Sequence[str] = (),
        timeAxes: Mapping[str, int] | None = None,
        independentFrames: bool = False,
    ) -> Stream:
        """A stream on this Net's weights, with state of its own. The defaults suit most models.

        frames: The inputs that change with every step; by default the first.
        inputs: Inputs that stay the same, and the first values of those that `state` names. They are copied.
        state: For an input, the output of the step before that feeds it. By default gyre finds the pairs.
        carriedLayers: The recurrent nodes that carry their own state; by default those that run through time.
        timeAxes: For a frame, its axis of time. It is needed only where several free axes could be time.
        independentFrames: Nothing passes from frame to frame but `state` and `carriedLayers`, and nothing is checked.
        """
        frames = _names(frames)
        stream = self._network.openStream(
            frames, dict(inputs or {}), state or {}, _names(carriedLayers), timeAxes or {}, independentFrames
        )
        return Stream(stream, tuple(frames) or (self.inputs()[0].name,), tuple(port.name for port in self.outputs()))

    # The calls of cv2.dnn.

    def setInput(self, blob: ArrayLike, name: str = "", scalefactor: float = 1.0, mean: ArrayLike = 0) -> None:
        """Sets an input, by default the first, to a copy of (blob - mean) * scalefactor, in the input's type.

        `mean` has a value for each index of axis 1. As in OpenCV, those that it lacks are 0, even for a single number.
        """
        if scalefactor != 1 or (type(mean) is not int or mean) and np.any(mean):
            blob, given = np.asarray(blob, np.float64), np.ravel(mean)
            means = np.zeros(blob.shape[1] if blob.ndim > 1 else 1)
            means[: given.size] = given[: means.size]
            blob = (blob - means.reshape(-1, *[1] * (blob.ndim - 2))).reshape(blob.shape) * scalefactor
        self._network.setInput(name, blob)

    def setInputShape(self, inputName: str, shape: Sequence[int]) -> None:
        """Replaces the shape that the model declares for an input, to try it on other sizes. -1 is a free size."""
        self._network.setInputShape(inputName, [int(size) for size in shape])

    @overload
    def forward(self, outputName: str = "") -> NDArray[Any]: ...  # type: ignore[overload-overlap]
    @overload
    def forward(self, outputName: Sequence[str]) -> tuple[NDArray[Any], ...]: ...
    @overload
    def forward(self, *, outBlobNames: Sequence[str]) -> tuple[NDArray[Any], ...]: ...
    def forward(
        self, outputName: str | Sequence[str] = "", *, outBlobNames: Sequence[str] | None = None
    ) -> NDArray[Any] | tuple[NDArray[Any], ...]:
        """Computes an output, inner tensor or node, by default the first output. A list of names gives a tuple."""
        names = outputName if outBlobNames is None else outBlobNames
        return self._network.forward((names,))[0] if isinstance(names, str) else tuple(self._network.forward(names))

    def getLayerNames(self) -> tuple[str, ...]:
        """The names of layers 1 and up: the model's nodes, and then its outputs that no node is named after."""
        nodes = self._network.nodeNames()
        named = set(nodes)
        return (*nodes, *(port.name for port in self.outputs() if port.name not in named))

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        """The names of the model's outputs, in its order."""
        return tuple(port.name for port in self.outputs())

    def getUnconnectedOutLayers(self) -> NDArray[np.int32]:
        """The outputs' positions in getLayerNames(), counted from 1."""
        names = self.getLayerNames()
        return np.array([names.index(port.name) + 1 for port in self.outputs()], np.int32)

    def getPerfProfile(self) -> tuple[int, NDArray[np.float64]]:
        """The last run's time in cv2.getTickCount's ticks, and that of each layer of getLayerNames()."""
        ticks = dict.fromkeys(self.getLayerNames(), 0.0)
        steps = self.profile()
        for step in (step for step in steps if step.name in ticks):
            ticks[step.name] += step.milliseconds * _TICKS_PER_MILLISECOND
        total = round(sum(step.milliseconds for step in steps) * _TICKS_PER_MILLISECOND)
        return total, np.array([ticks[name] for name in self.getLayerNames()])

    def dump(self) -> str:
        """The model in Graphviz's DOT language, with the kernels of the last run."""
        return self._network.dump()

    def dumpToFile(self, path: FilePath) -> None:
        self._network.dumpToFile(encodePath(path))

    def setPreferableBackend(self, backendId: int) -> None:
        """DNN_BACKEND_CUDA moves the Net to the GPU. A choice that can't be used is an UnsupportedError."""
        if backendId == DNN_BACKEND_CUDA:
            self._network.useCuda()
        elif backendId in CPU_BACKENDS:
            self._network.useCpu()
        else:
            raise _engine.UnsupportedError(
                f"gyre has no back end {backendId}: use DNN_BACKEND_DEFAULT or DNN_BACKEND_CUDA"
            )

    def setPreferableTarget(self, targetId: int) -> None:
        """Chooses the CPU or the GPU, and the precision in which large weights are stored. Results stay float32."""
        if targetId in CUDA_TARGETS:
            self._network.useCuda()
        elif targetId in CPU_TARGETS:
            self._network.useCpu()
        else:
            raise _engine.UnsupportedError(
                f"gyre has no target {targetId}: use DNN_TARGET_CPU or DNN_TARGET_CUDA, either with _FP16, or "
                "DNN_TARGET_CPU_INT8"
            )
        self._network.setWeightPrecision((CPU_TARGETS | CUDA_TARGETS)[targetId])

    def enableWinograd(self, useWinograd: bool) -> None:
        """Winograd convolution is faster, and keeps a copy of each 3x3 weight at four times its size."""
        self._network.enableWinograd(useWinograd)

    def enableFusion(self, fusion: bool) -> None:
        """Turns the optimising passes on or off. Results agree to rounding either way."""
        self._network.enableFusion(fusion)

    # gyre's own settings and reports.

    def setCudaDevice(self, number: int) -> None:
        """Moves the Net to a GPU, by CUDA's numbering."""
        self._network.useCuda(number)

    def enableCpuFallback(self, enabled: bool) -> None:
        """Without the fallback, a layer that the GPU can't run is an UnsupportedError."""
        self._network.enableCpuFallback(enabled)

    def setNumThreads(self, threads: int) -> None:
        """The threads of one run. 0, the default, is the cores that the process may use."""
        self._network.setNumThreads(threads)

    def setMemoryLimit(self, size: int) -> None:
        """Limits the bytes of a run's tensors, scratch memory and packed weights. 0, the default, is no limit."""
        self._network.setMemoryLimit(size)

    def setTimeLimit(self, seconds: float) -> None:
        """Stops each run that takes longer, with a CancelledError. 0, the default, is no limit."""
        self._network.setTimeLimit(seconds)

    def setCancelToken(self, token: _engine.CancelToken) -> None:
        """Lets another thread stop a run. Clones and streams that are made afterwards share the token."""
        self._network.setCancelToken(token)

    def enablePass(self, name: str, enabled: bool) -> None:
        """Switches one of passNames()."""
        self._network.enablePass(name, enabled)

    @staticmethod
    def passNames() -> list[str]:
        return _engine.passNames()

    def profile(self) -> list[_engine.LayerProfile]:
        """What the last run did, step by step."""
        return self._network.profile()

    def arenaBytes(self) -> int:
        """The bytes held for intermediate tensors and scratch memory."""
        return self._network.arenaBytes()


def findStatePairs(net: Net) -> dict[str, str]:
    """For each input that a stream would take as state, the output that renews it."""
    return net._network.findStatePairs()
