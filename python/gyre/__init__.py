"""Runs ONNX models, with the interface of cv2.dnn, and carries their state from frame to frame.

net = gyre.readNet("model.onnx")
outputs = net.run({"input": array})

stream = net.openStream()
for frame in frames:
    result = stream.step(frame)
"""

from typing import TYPE_CHECKING, Any

from ._engine import (
    CancelledError,
    CancelToken,
    Error,
    InputError,
    LayerProfile,
    ModelError,
    ModelInfo,
    ResourceError,
    StreamInfo,
    TensorInfo,
    UnsupportedError,
)
from ._engine import version as __version__
from .layers import GRU, LSTM, RNN, SRU, Conv2D
from .models import ClassificationModel, Model, SegmentationModel, _opencv
from .net import Net, findStatePairs
from .reading import inspectONNX, readNet, readNetFromONNX
from .stream import Stream, stepTogether
from .targets import (
    DNN_BACKEND_CUDA,
    DNN_BACKEND_DEFAULT,
    DNN_BACKEND_OPENCV,
    DNN_TARGET_CPU,
    DNN_TARGET_CPU_FP16,
    DNN_TARGET_CPU_INT8,
    DNN_TARGET_CUDA,
    DNN_TARGET_CUDA_FP16,
    getAvailableBackends,
    getAvailableTargets,
)

__all__ = [
    "DNN_BACKEND_CUDA",
    "DNN_BACKEND_DEFAULT",
    "DNN_BACKEND_OPENCV",
    "DNN_TARGET_CPU",
    "DNN_TARGET_CPU_FP16",
    "DNN_TARGET_CPU_INT8",
    "DNN_TARGET_CUDA",
    "DNN_TARGET_CUDA_FP16",
    "GRU",
    "LSTM",
    "RNN",
    "SRU",
    "CancelToken",
    "CancelledError",
    "ClassificationModel",
    "Conv2D",
    "Error",
    "InputError",
    "LayerProfile",
    "Model",
    "ModelError",
    "ModelInfo",
    "Net",
    "ResourceError",
    "SegmentationModel",
    "Stream",
    "StreamInfo",
    "TensorInfo",
    "UnsupportedError",
    "__version__",
    "findStatePairs",
    "getAvailableBackends",
    "getAvailableTargets",
    "inspectONNX",
    "readNet",
    "readNetFromONNX",
    "stepTogether",
]

# The names of cv2.dnn that need no network begin like this. They are cv2's own, which is imported on first use.
_OPENCV_PREFIXES = (
    "blobFrom",
    "imagesFromBlob",
    "Image2BlobParams",
    "NMSBoxes",
    "softNMSBoxes",
    "SoftNMSMethod_",
    "SOFT_NMSMETHOD_",
    "DNN_",
    "ENGINE_",
)

if TYPE_CHECKING:
    from cv2.dnn import DNN_PMODE_CROP_CENTER as DNN_PMODE_CROP_CENTER
    from cv2.dnn import DNN_PMODE_LETTERBOX as DNN_PMODE_LETTERBOX
    from cv2.dnn import Image2BlobParams as Image2BlobParams
    from cv2.dnn import NMSBoxes as NMSBoxes
    from cv2.dnn import NMSBoxesBatched as NMSBoxesBatched
    from cv2.dnn import NMSBoxesRotated as NMSBoxesRotated
    from cv2.dnn import blobFromImage as blobFromImage
    from cv2.dnn import blobFromImages as blobFromImages
    from cv2.dnn import blobFromImagesWithParams as blobFromImagesWithParams
    from cv2.dnn import blobFromImageWithParams as blobFromImageWithParams
    from cv2.dnn import imagesFromBlob as imagesFromBlob
    from cv2.dnn import softNMSBoxes as softNMSBoxes


def __getattr__(name: str) -> Any:
    if name.startswith(_OPENCV_PREFIXES):
        return getattr(_opencv().dnn, name)
    raise AttributeError(f"module 'gyre' has no attribute {name!r}")
