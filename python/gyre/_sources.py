"""What a Net was loaded from, which is what its pickle holds."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _engine

FilePath = str | os.PathLike[str] | os.PathLike[bytes]

# Up to this size a model's files are copied into memory as it loads, so that they may change or go. A copy of larger
# ones would double the Net's memory, so they are read again for each pickle.
COPIED_BYTES = 16 << 20


def encodePath(path: FilePath) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise _engine.InputError(f"the path {encoded!r} holds a null character")
    return encoded


@dataclass(frozen=True)
class ModelBytes:
    """A model's file and its external data. They are arrays, so that Ray's workers share one copy on each machine."""

    model: NDArray[np.uint8]
    externalData: dict[str, NDArray[np.uint8]]

    def read(self) -> "ModelBytes":
        return self

    def loadInto(self, network: _engine.Network) -> None:
        if not self.externalData:
            return network.loadBytes(self.model)
        # The engine reads external data only from files beside the model's.
        with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile(dir=folder) as model:
            for location, contents in self.externalData.items():
                Path(folder, location).parent.mkdir(parents=True, exist_ok=True)
                contents.tofile(Path(folder, location))
            self.model.tofile(model.name)
            network.loadFile(encodePath(model.name))


class ModelFiles:
    """The files of a model that has just been loaded."""

    def __init__(self, path: FilePath, externalFiles: Iterable[str]) -> None:
        self._path = Path(os.fsdecode(path)).absolute()
        self._external = {location: self._path.parent / location for location in externalFiles}
        self._versions = {file: self._version(file) for file in [self._path, *self._external.values()]}

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self._versions)

    def read(self) -> ModelBytes:
        return ModelBytes(self._read(self._path), {name: self._read(file) for name, file in self._external.items()})

    @staticmethod
    def _version(file: Path) -> Any:
        status = file.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _read(self, file: Path) -> NDArray[np.uint8]:
        if file.is_file():
            contents = np.fromfile(file, np.uint8)
            if self._version(file) == self._versions[file]:
                return contents
        raise _engine.ModelError(
            f"the Net can't be pickled, as {file} has changed or gone since it was loaded: a model of over "
            f"{COPIED_BYTES >> 20} MiB is read again from its files, so keep them, or load it from bytes"
        )


def loadFile(path: FilePath, network: _engine.Network) -> ModelBytes | ModelFiles:
    files = ModelFiles(path, network.loadFile(encodePath(path)))
    return files.read() if files.size <= COPIED_BYTES else files
