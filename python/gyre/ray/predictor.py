"""A model as a step of a Ray Data pipeline."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import ray
from numpy.typing import ArrayLike, NDArray

from .. import InputError, Net, TensorInfo

Columns = dict[str, NDArray[Any]]


def assignedThreads() -> int:
    """The CPUs that Ray gave this task or actor, and at least 1. Outside a worker it is 0, which means all."""
    if not ray.is_initialized() or ray.get_runtime_context().worker.mode != ray.WORKER_MODE:
        return 0
    return max(1, int(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)))


def _batchAxis(port: TensorInfo) -> int:
    return next((axis for axis, name in enumerate(port.axisNames) if "batch" in name.lower()), 0)


class Predictor:
    """A class for Dataset.map_batches, which adds a column for each of a model's outputs.

        dataset.map_batches(Predictor, fn_constructor_args=[ray.put(net)], batch_size=64, num_cpus=2)

    A row is one sample: an input without its batch axis, which is the axis with "batch" in its name or else the first.
    Rows of different shapes run one by one, and a model with a fixed batch size runs as often as it takes.

    net: A Net, or its reference from ray.put. With a reference, each machine fetches the model once.
    columns: For an input, the column that feeds it. By default that is the column of the input's name.
    constants: The inputs that are the same for every row.
    outputs: The outputs or inner tensors to compute; by default all the outputs.
    keepInputs: Whether the columns that fed the model stay in the result. Other columns always do.
    """

    def __init__(
        self,
        net: "Net | ray.ObjectRef[Net]",
        columns: Mapping[str, str] | None = None,
        constants: Mapping[str, ArrayLike] | None = None,
        outputs: Sequence[str] = (),
        keepInputs: bool = False,
    ) -> None:
        self.net: Net = (net if isinstance(net, Net) else ray.get(net)).clone()
        self.net.setNumThreads(assignedThreads())
        self._constants, self._outputs, self._keepInputs = dict(constants or {}), outputs, keepInputs
        ports = {port.name: port for port in self.net.inputs() + self.net.optionalInputs()}
        required = {port.name: port.name for port in self.net.inputs() if port.name not in self._constants}
        self._columns = required | dict(columns or {})
        if not self._columns or not self._columns.keys() <= ports.keys():
            raise InputError(f"columns feed {list(self._columns)}, expected some of the model's inputs: {list(ports)}")
        self._inputAxes = {name: _batchAxis(ports[name]) for name in self._columns}
        self._outputAxes = {port.name: _batchAxis(port) for port in self.net.outputs()}
        sizes = [shape[axis] for name, axis in self._inputAxes.items() if (shape := ports[name].shape)]
        self._fixedBatch = max(0, *sizes, 0)

    def __call__(self, batch: Mapping[str, NDArray[Any]]) -> Columns:
        if missing := [column for column in self._columns.values() if column not in batch]:
            raise InputError(f"there is no column {missing[0]!r} among {list(batch)}: see `columns` and `constants`")
        feeds = {name: batch[column] for name, column in self._columns.items()}
        rows = len(next(iter(feeds.values())))
        isRagged = any(values.dtype == object for values in feeds.values())
        size = 1 if isRagged else self._fixedBatch or max(rows, 1)
        parts = [self._run({n: v[at : at + size] for n, v in feeds.items()}) for at in range(0, rows, size)]

        results = {name: v for name, v in batch.items() if self._keepInputs or name not in self._columns.values()}
        for name in parts[0] if parts else ():
            if name in results:
                raise InputError(f"the output {name!r} would replace the column of that name: rename the column")
            results[name] = _joined([part[name] for part in parts])
        return results

    def _run(self, feeds: Columns) -> Columns:
        """Takes and gives rows along axis 0."""
        rows = len(next(iter(feeds.values())))
        size = self._fixedBatch or rows
        inputs = dict(self._constants)
        for name, values in feeds.items():
            samples = np.stack(list(values)) if values.dtype == object else values
            # Copies of the last row fill up a fixed batch.
            filled = samples if rows == size else samples[np.minimum(np.arange(size), rows - 1)]
            inputs[name] = np.moveaxis(filled, 0, min(self._inputAxes[name], filled.ndim - 1))
        results = {}
        for name, output in self.net.run(inputs, self._outputs).items():
            axis = self._outputAxes.get(name, 0)
            if output.ndim <= axis or output.shape[axis] != size:
                raise InputError(
                    f"the output {name!r} is {list(output.shape)} for {size} rows, expected axis {axis} to be the "
                    "batch: leave it out with `outputs`"
                )
            results[name] = np.moveaxis(output, axis, 0)[:rows]
        return results


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """Rows of different shapes become an array of arrays, as Ray Data has them."""
    if len({part.shape[1:] for part in parts}) == 1:
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
    return np.fromiter((row for part in parts for row in part), object)
