#!/usr/bin/env python3
"""Export models afresh, and record what ONNX Runtime makes of them.

    export_models.py torch stream keras           # the tiny ones that the tests hold, into test/exports/cases
    export_models.py large --folder /tmp/exports  # full-size ones, two of them pretrained and from Hugging Face
    GYRE_EXPORTS=/tmp/exports build/test/test_exports

Each case is laid out as ONNX's own are: model.onnx, and test_data_set_N/ with input_K.pb and output_K.pb.
All need onnx and onnxruntime; "torch" and "stream" need torch and onnxscript; "keras" needs tensorflow, keras
and tf2onnx; "large" needs torch, onnxscript, torchvision and timm.
"""

import argparse
import importlib
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from export_case import Case
from onnx import numpy_helper


def strip_notes(message: Any) -> None:
    """Removes the exporter's stack traces, which are large and hold the paths of the machine that ran it."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                strip_notes(child)


def shorten_names(graph: onnx.GraphProto, short: dict[str, str]) -> None:
    """Exporters' names take up most of a tiny model."""

    def rename(name: str) -> str:
        return short.setdefault(name, f"v{len(short)}") if name else name

    del graph.value_info[:]
    for value in (*graph.input, *graph.initializer, *graph.output):
        value.name = rename(value.name)
    for node in graph.node:
        node.ClearField("name")
        node.input[:] = map(rename, list(node.input))
        node.output[:] = map(rename, list(node.output))
        for attribute in node.attribute:
            if attribute.HasField("g"):
                shorten_names(attribute.g, short)


def record(case: Case, folder: Path, is_tiny: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        case.export(Path(scratch) / "model.onnx")
        model = onnx.load(Path(scratch) / "model.onnx")
    if is_tiny:
        strip_notes(model)
        shorten_names(model.graph, {})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [value.name for value in session.get_inputs()]
    results = [session.run(None, dict(zip(names, inputs, strict=True))) for inputs in case.input_sets]

    shutil.rmtree(folder, ignore_errors=True)
    for number, (inputs, outputs) in enumerate(zip(case.input_sets, results, strict=True)):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir(parents=True)
        for side, arrays in (("input", inputs), ("output", outputs)):
            for k, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(array), data_set / f"{side}_{k}.pb")
    onnx.save(model, folder / "model.onnx")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="+", choices=["torch", "stream", "keras", "large"])
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent / "cases")
    parser.add_argument("--match", default="", help="only the cases whose names match this pattern")
    args = parser.parse_args()
    if "large" in args.groups and args.folder == parser.get_default("folder"):
        parser.error("the large models don't belong in the repository: give --folder")

    failures = 0
    for group in args.groups:
        for case in importlib.import_module(f"{group}_cases").cases():
            if not re.search(args.match, case.name):
                continue
            try:
                record(case, args.folder / case.name, is_tiny=group != "large")
                print(f"exported {case.name}", flush=True)
            except Exception as error:  # each exporter has exception types of its own
                failures += 1
                print(f"failed   {case.name}: {error}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
