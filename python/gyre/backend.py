"""gyre as an ONNX back end, for ONNX's test runner and for tools that take one. It needs the package onnx."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from . import _engine
from .net import Net
from .reading import readNetFromONNX


class GyreRep(base.BackendRep):
    """A prepared model."""

    def __init__(self, net: Net, outputs: Sequence[onnx.ValueInfoProto]) -> None:
        self.net = net
        # gyre gives a narrow type, such as bfloat16, as a wider one. ONNX's tools expect the type that is declared.
        self._types = {
            port.name: onnx.helper.tensor_dtype_to_np_dtype(declared)
            for port in outputs
            if (declared := port.type.tensor_type.elem_type)
        }
        self._results = base.namedtupledict("Outputs", [port.name for port in net.outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a list in the model's order or a dict. The results go by position and by name."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [port.name for port in self.net.inputs()]
            if len(values) != len(names):
                raise _engine.InputError(f"{len(values)} inputs were given, expected {len(names)}: {names}")
            inputs = dict(zip(names, values, strict=True))
        results = self.net.run(inputs)
        results |= {name: results[name].astype(dtype, copy=False) for name, dtype in self._types.items()}
        return self._results(*(results[port.name] for port in self.net.outputs()))


class GyreBackend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> GyreRep:
        """`device` is "CPU", "CUDA", or as in "CUDA:1"."""
        net = readNetFromONNX(model.SerializeToString())
        if (chosen := base.Device(device)).type == base.DeviceType.CUDA:
            net.setCudaDevice(chosen.device_id)
        return GyreRep(net, model.graph.output)

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device)
        except _engine.UnsupportedError:
            return False
        return True

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, on a value for each input that it names, in `opset_version` or else ONNX's newest."""
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        ports = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feeds.items()
        ]
        outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opsets = {node.domain: 1, "": kwargs.get("opset_version", onnx.defs.onnx_opset_version())}
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], node.op_type, ports, outputs),
            opset_imports=[onnx.helper.make_opsetid(*entry) for entry in opsets.items()],
        )
        return cls.prepare(model, device).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.partition(":")[0]
        return kind == "CPU" or (kind == "CUDA" and _engine.hasGpu())


prepare = GyreBackend.prepare
is_compatible = GyreBackend.is_compatible
run_model = GyreBackend.run_model
run_node = GyreBackend.run_node
supports_device = GyreBackend.supports_device
