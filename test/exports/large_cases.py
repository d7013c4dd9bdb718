"""Full-size models: two pretrained ones from Hugging Face, and torchvision's architectures with random weights."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torchvision
from export_case import Case, padded_ids, values
from huggingface_hub import hf_hub_download
from torch_cases import both_ways


def download(file: str, path: Path) -> None:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"), path)


def cases() -> Iterator[Case]:
    resnet = partial(timm.create_model, "resnet18.a1_in1k", pretrained=True)
    images = [values(2, 3, 224, 224)], [values(1, 3, 160, 200)]
    yield from both_ways("resnet18", resnet, [{0: "batch", 2: "height", 3: "width"}], *images)

    batches = [padded_ids(lengths, 30_000) for lengths in ([12, 5, 9], [70])]
    sentences = [[ids, (ids != 0).astype(np.int64), np.zeros_like(ids)] for ids in batches]
    yield Case("minilm", partial(download, "model"), sentences)

    for name in ("mobilenet_v3_small", "shufflenet_v2_x0_5", "squeezenet1_1", "convnext_tiny"):
        yield from both_ways(name, partial(torchvision.models.get_model, name), [{}], [values(1, 3, 96, 96)])
