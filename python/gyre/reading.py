"""Loading and describing ONNX models."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _engine
from ._sources import FilePath, ModelBytes, encodePath, loadFile
from .net import Net

Buffer = bytes | bytearray | memoryview | NDArray[Any]

_OTHER_FORMATS = (".caffemodel", ".prototxt", ".pb", ".pbtxt", ".tflite", ".t7", ".net", ".weights", ".cfg", ".xml")


def readNetFromONNX(
    onnxFile: FilePath | Buffer | None = None, engine: int | None = None, *, buffer: Buffer | None = None
) -> Net:
    """Loads a model from a file, with any external data beside it, or from its bytes.

    Everything that gyre can't run is listed in one UnsupportedError. `engine` is OpenCV's choice, and has no effect.
    """
    model = buffer if onnxFile is None else onnxFile
    net = Net()
    if isinstance(model, str | os.PathLike):
        net._source = loadFile(model, net._network)
    elif isinstance(model, bytes | bytearray | memoryview | np.ndarray):
        net._source = ModelBytes(np.frombuffer(bytes(model.data if isinstance(model, np.ndarray) else model), "u1"), {})
        net._source.loadInto(net._network)
    else:
        raise _engine.InputError(
            f"the model is a {type(model).__name__}, expected a path or bytes, as from ModelProto.SerializeToString()"
        )
    return net


def readNet(
    model: FilePath | Buffer, config: FilePath | Buffer = "", framework: str = "", engine: int | None = None
) -> Net:
    """As readNetFromONNX. It also takes cv2.dnn's form readNet("onnx", buffer), and refuses its other formats."""
    if isinstance(model, str) and not isinstance(config, str | os.PathLike):
        framework, model, config = model, config, ""
    if framework.lower() not in ("", "onnx"):
        raise _engine.UnsupportedError(f"the framework is {framework!r}, but gyre reads only ONNX: convert the model")
    if not framework and isinstance(model, str | os.PathLike) and (path := os.fsdecode(model)).endswith(_OTHER_FORMATS):
        raise _engine.UnsupportedError(f"{path}: gyre reads only ONNX: convert the model")
    if not isinstance(config, str) or config:
        raise _engine.UnsupportedError("a configuration is given, but gyre reads only ONNX, which has none")
    return readNetFromONNX(model)


def inspectONNX(path: FilePath) -> _engine.ModelInfo:
    """Describes a model, even if gyre can't run it."""
    return _engine.inspect(encodePath(path))
