"""The five layers that have a backward pass. Each is one operator, with its names, shapes and attributes."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _engine

_INTERNAL_DOMAIN = "gyre.internal"
# Python users write clip=3, where the operator takes a float.
_FLOAT_ATTRIBUTES = {"clip", "cell_clip", "forget_bias", "highway_scale", "activation_alpha", "activation_beta"}


class Layer:
    """An operator with its weights and attributes. It computes in the weights' type, on one thread's behalf at a time.

    `weights` holds copies of the weights by name. Every call reads them afresh, so update or replace them freely.
    """

    # The operator, its inputs and outputs in order, and the inputs that are weights.
    _type: ClassVar[str]
    _domain: ClassVar[str]
    _inputs: ClassVar[tuple[str, ...]]
    _outputs: ClassVar[tuple[str, ...]]
    _weights: ClassVar[tuple[str, ...]]
    # The gradient operator takes the inputs above and then `_upstream`. It gives the gradients of `_differentiable`.
    _gradientDomain: ClassVar[str]
    _upstream: ClassVar[tuple[str, ...]]
    _differentiable: ClassVar[tuple[str, ...]]

    def __init__(self, weights: dict[str, ArrayLike | None], attributes: dict[str, Any]) -> None:
        self.weights = {name: np.asarray(value).copy() for name, value in weights.items() if value is not None}
        self._attributes = {
            name: np.asarray(value, float if name in _FLOAT_ATTRIBUTES else None).tolist()
            for name, value in attributes.items()
        }
        self._threads = 0
        self._networks: dict[tuple[str, ...], _engine.Network] = {}
        self._network(self._domain, self._type, self._inputs, self._outputs, {"X", *self.weights})

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_networks": {}}

    def setNumThreads(self, threads: int) -> None:
        """The threads of one call. 0, the default, is the cores that the process may use."""
        for network in self._networks.values():
            network.setNumThreads(threads)
        self._threads = threads

    def backward(self, X: ArrayLike, dY: ArrayLike | None = None, **others: ArrayLike | None) -> dict[str, Any]:
        """The derivatives of the sum of each output times its gradient: for X, each weight and each initial state.

        `others` are forward's other inputs, and the gradients of final states, as dY_h. It needs no forward first.
        """
        inputs = self._inputs + self._upstream
        feeds = self._feeds({"X": X, "dY": dY, **others}, inputs)
        outputs = tuple(f"d{name}" if name in feeds else "" for name in self._differentiable)
        gradients = self._network(self._gradientDomain, f"{self._type}Grad", inputs, outputs, set(feeds)).run(feeds, ())
        return {name.removeprefix("d"): gradient for name, gradient in gradients.items()}

    def _forward(self, given: dict[str, ArrayLike | None]) -> tuple[NDArray[Any], ...]:
        feeds = self._feeds(given, self._inputs)
        network = self._network(self._domain, self._type, self._inputs, self._outputs, set(feeds))
        return tuple(network.run(feeds, ()).values())

    def _feeds(self, given: dict[str, ArrayLike | None], inputs: tuple[str, ...]) -> dict[str, ArrayLike]:
        """The weights and what is given, with floating-point values in the weights' type."""
        known = [name for name in inputs if name and name not in self._weights]
        if unknown := [name for name in given if name not in known]:
            raise _engine.InputError(f"{self._type} has no input {unknown[0]!r}; its inputs: {', '.join(known)}")
        arrays = {name: np.asarray(value) for name, value in given.items() if value is not None} | self.weights
        dtype = self.weights["W"].dtype
        return {name: a.astype(dtype, copy=False) if a.dtype.kind == "f" else a for name, a in arrays.items()}

    def _network(
        self, domain: str, operator: str, inputs: tuple[str, ...], outputs: tuple[str, ...], present: set[str]
    ) -> _engine.Network:
        filled = [name if name in present else "" for name in inputs]
        key = (operator, *filled)
        if key not in self._networks:
            network = _engine.Network()
            network.setNumThreads(self._threads)
            network.loadNode(domain, operator, filled, outputs, self._attributes)
            self._networks[key] = network
        return self._networks[key]


class _Recurrent(Layer):
    def forward(self, X: ArrayLike, **inputs: ArrayLike | None) -> tuple[NDArray[Any], ...]:
        """Gives Y and the final states. `inputs` are the operator's optional ones, such as sequence_lens."""
        return self._forward({"X": X, **inputs})

    __call__ = forward


class LSTM(_Recurrent):
    """The LSTM of the ai.gyre domain: (Y, Y_h, Y_c) = forward(X, sequence_lens=, initial_h=, initial_c=).

    W is [directions, input, 4 * hidden], R [directions, hidden, 4 * hidden] and B [directions, 4 * hidden], with the
    gates in the order i f g o. P has the peepholes. X is [steps, batch, input] by default.
    """

    _type, _domain, _gradientDomain = "LSTM", "ai.gyre", "ai.gyre"
    _inputs = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
    _outputs, _upstream = ("Y", "Y_h", "Y_c"), ("dY", "dY_h", "dY_c")
    _weights, _differentiable = ("W", "R", "B", "P"), ("X", "W", "R", "B", "initial_h", "initial_c", "P")

    def __init__(
        self, W: ArrayLike, R: ArrayLike, B: ArrayLike | None = None, P: ArrayLike | None = None, **attributes: Any
    ) -> None:
        super().__init__({"W": W, "R": R, "B": B, "P": P}, attributes)


class RNN(_Recurrent):
    """ONNX's RNN: (Y, Y_h) = forward(X, sequence_lens=, initial_h=).

    W is [directions, hidden, input], R [directions, hidden, hidden] and B [directions, 2 * hidden]. X is
    [steps, batch, input], and Y [steps, directions, batch, hidden].
    """

    _type, _domain, _gradientDomain = "RNN", "", _INTERNAL_DOMAIN
    _inputs = ("X", "W", "R", "B", "sequence_lens", "initial_h")
    # The skipped input is a tape from the forward pass.
    _outputs, _upstream = ("Y", "Y_h"), ("", "dY", "dY_h")
    _weights, _differentiable = ("W", "R", "B"), ("X", "W", "R", "B", "initial_h")

    def __init__(self, W: ArrayLike, R: ArrayLike, B: ArrayLike | None = None, **attributes: Any) -> None:
        super().__init__({"W": W, "R": R, "B": B}, attributes)


class GRU(RNN):
    """ONNX's GRU. It is called like RNN, and its weights are three times as long, with the gates in the order z r n.

    linear_before_reset is 1 by default, as in PyTorch. backward needs that.
    """

    _type = "GRU"

    def __init__(self, W: ArrayLike, R: ArrayLike, B: ArrayLike | None = None, **attributes: Any) -> None:
        super().__init__(W, R, B, **{"linear_before_reset": 1} | attributes)


class SRU(_Recurrent):
    """The SRU of the ai.gyre domain: (Y, Y_c) = forward(X, sequence_lens=, initial_c=, input_mask=, cell_mask=).

    W is [input, directions * hidden * k] for k = 3 or 4. B and V are [2 * directions * hidden].
    """

    _type, _domain, _gradientDomain = "SRU", "ai.gyre", "ai.gyre"
    _inputs = ("X", "W", "B", "sequence_lens", "initial_c", "V", "input_mask", "cell_mask")
    _outputs, _upstream = ("Y", "Y_c"), ("dY", "dY_c")
    _weights, _differentiable = ("W", "B", "V"), ("X", "W", "B", "initial_c", "V")

    def __init__(self, W: ArrayLike, B: ArrayLike, V: ArrayLike | None = None, **attributes: Any) -> None:
        super().__init__({"W": W, "B": B, "V": V}, attributes)


class Conv2D(Layer):
    """The Conv2D of the ai.gyre domain: Y = forward(X).

    By default X is [batch, channels, height, width], W [filters, channels / group, height, width] and B [filters].
    """

    _type, _domain, _gradientDomain = "Conv2D", "ai.gyre", "ai.gyre"
    _inputs, _outputs, _upstream = ("X", "W", "B"), ("Y",), ("dY",)
    _weights, _differentiable = ("W", "B"), ("X", "W", "B")

    def __init__(self, W: ArrayLike, B: ArrayLike | None = None, **attributes: Any) -> None:
        super().__init__({"W": W, "B": B}, attributes)

    def forward(self, X: ArrayLike) -> NDArray[Any]:
        return self._forward({"X": X})[0]

    __call__ = forward
