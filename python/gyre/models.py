"""cv2.dnn's classes that join a Net to its preprocessing. They need the package cv2."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from . import _engine
from ._sources import FilePath
from .net import Net
from .reading import readNet

Scalar = float | Sequence[float]


def _opencv() -> Any:
    try:
        import cv2
    except ModuleNotFoundError as error:
        error.add_note("gyre's functions for pictures and boxes are OpenCV's: pip install opencv-python-headless")
        raise
    return cv2


class Model:
    """A Net, and how to make its input from a picture. The size is the model's own, if that is fixed."""

    def __init__(self, model: FilePath | Net, config: str = "") -> None:
        self._net = model if isinstance(model, Net) else readNet(model, config)
        self._params = _opencv().dnn.Image2BlobParams()
        if len(shape := self._declaredShape()) == 4 and min(shape[2:]) > 0:
            self.setInputSize(shape[3], shape[2])

    def setInputParams(
        self,
        scale: float = 1.0,
        size: Sequence[int] | None = None,
        mean: Scalar = 0,
        swapRB: bool = False,
        crop: bool = False,
    ) -> None:
        """The input is (picture - mean) * scale, at this (width, height)."""
        self.setInputScale(scale).setInputMean(mean).setInputSwapRB(swapRB).setInputCrop(crop)
        if size is not None:
            self.setInputSize(size)

    def setInputSize(self, size: Sequence[int] | int, height: int | None = None) -> Self:
        """Takes (width, height), or the two apart."""
        self._params.size = size if height is None else (size, height)
        return self

    def setInputMean(self, mean: Scalar) -> Self:
        self._params.mean = mean
        return self

    def setInputScale(self, scale: Scalar) -> Self:
        """One factor for all the channels, or one for each."""
        factors = np.ravel(scale).astype(float).tolist()
        self._params.scalefactor = factors if any(factors[1:]) else factors[:1] * 4
        return self

    def setInputCrop(self, crop: bool) -> Self:
        self._params.paddingmode = _opencv().dnn.DNN_PMODE_CROP_CENTER if crop else _opencv().dnn.DNN_PMODE_NULL
        return self

    def setInputSwapRB(self, swapRB: bool) -> Self:
        self._params.swapRB = swapRB
        return self

    def setPreferableBackend(self, backendId: int) -> Self:
        self._net.setPreferableBackend(backendId)
        return self

    def setPreferableTarget(self, targetId: int) -> Self:
        self._net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self, useWinograd: bool) -> Self:
        self._net.enableWinograd(useWinograd)
        return self

    def predict(self, frame: NDArray[Any]) -> tuple[NDArray[Any], ...]:
        """Every output for a picture."""
        if np.size(frame) == 0 or frame is None:
            raise _engine.InputError("the picture is empty, as when cv2.imread can't read its file")
        if min(self._params.size) <= 0:
            raise _engine.InputError("the model takes pictures of any size, so choose one with setInputSize")
        blob = _opencv().dnn.blobFromImageWithParams(frame, self._params)
        # Like cv2.dnn, this tries a model on another size than it was exported for.
        if len(shape := self._declaredShape()) == 4 and shape[1] == blob.shape[1] and shape[2:] != blob.shape[2:]:
            self._net.setInputShape("", (*shape[:2], -1, -1))
        self._net.setInput(blob)
        return self._net.forward(self._net.getUnconnectedOutLayersNames())

    def _declaredShape(self) -> tuple[int, ...]:
        return next((port.shape or () for port in self._net.inputs()), ())


class ClassificationModel(Model):
    """A model whose first output has a score for each class."""

    _softmax = False

    def setEnableSoftmaxPostProcessing(self, enable: bool) -> Self:
        """Turns the scores into probabilities, for a model that ends without a softmax."""
        self._softmax = enable
        return self

    def getEnableSoftmaxPostProcessing(self) -> bool:
        return self._softmax

    def classify(self, frame: NDArray[Any]) -> tuple[int, float]:
        """The best class, and its score."""
        scores = self.predict(frame)[0].ravel().astype(np.float64)
        best = int(scores.argmax())
        return best, float(1 / np.exp(scores - scores[best]).sum() if self._softmax else scores[best])


class SegmentationModel(Model):
    """A model whose first output is [1, classes, height, width]."""

    def segment(self, frame: NDArray[Any]) -> NDArray[np.uint8]:
        """The best class at each of the output's positions."""
        scores = self.predict(frame)[0]
        if scores.ndim != 4 or scores.shape[1] > 256:
            raise _engine.ModelError(
                f"the output is {list(scores.shape)}, expected [1, up to 256 classes, rows, columns]"
            )
        mask: NDArray[np.uint8] = scores[0].argmax(0).astype(np.uint8)
        return mask
