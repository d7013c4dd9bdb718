#!/usr/bin/env python3
"""Follow a ball through every video in a folder, on all of a Ray cluster's cores, and write the tracks as Parquet.

    pip install "gyre-dnn[ray,opencv]" tqdm
    samples/videos/track_videos.py FOLDER tracks.parquet [--address ADDRESS]

The table has a row for each frame: file, frame, x and y. A damaged video is reported and left out, and makes the exit
status 1. On a cluster, every node must see the folder at the same path.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray
from tqdm import tqdm

import gyre
from gyre.ray import assignedThreads

ENDINGS = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm"}
MODEL_SIZE = (32, 32)
SCHEMA = pa.schema({"file": pa.string(), "frame": pa.int64(), "x": pa.float32(), "y": pa.float32()})
# Many files state only their duration, from which the count of frames is an estimate.
COMPLETE_SHARE = 0.9


class DamagedVideo(Exception):
    pass


class Tracker:
    """One for each worker. A video is a sequence, so it gets a stream of its own."""

    def __init__(self, model: "ray.ObjectRef[gyre.Net]") -> None:
        self.net = ray.get(model)
        self.net.setNumThreads(assignedThreads())
        cv2.setNumThreads(1)

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        try:
            return row | {"centres": self.track(row["path"]).tobytes(), "fault": ""}
        except DamagedVideo as fault:
            return row | {"centres": b"", "fault": str(fault)}

    def track(self, path: bytes) -> np.ndarray:
        """[frames, 2]: the ball's x and y in pixels."""
        try:
            with open(path, "rb") as file:
                video = cv2.VideoCapture(file, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])  # type: ignore[call-overload]
                stated, stream, centres = video.get(cv2.CAP_PROP_FRAME_COUNT), self.net.openStream(), []
                while (frame := video.read()[1]) is not None:
                    small = cv2.resize(frame, MODEL_SIZE, interpolation=cv2.INTER_AREA)
                    centres.append(stream.step(gyre.blobFromImage(small, 1 / 255))[0] * frame.shape[1::-1])
                video.release()
        except OSError as error:
            raise DamagedVideo(f"it can't be read: {error.strerror}") from error
        if not centres:
            raise DamagedVideo("it has no frame that can be decoded")
        if len(centres) < COMPLETE_SHARE * stated:
            raise DamagedVideo(f"it ends after {len(centres)} of its {stated:.0f} frames")
        return np.array(centres, np.float32)


def write_tracks(rows: Iterable[dict[str, Any]], folder: Path, output: Path) -> int:
    """Writes the file whole or not at all, and returns the number of damaged videos."""
    damaged = 0
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        with pq.ParquetWriter(Path(scratch, "tracks"), SCHEMA) as writer:
            for row in rows:
                name = os.path.relpath(row["path"], bytes(folder)).decode(errors="backslashreplace")
                if row["fault"]:
                    tqdm.write(f"{name}: {row['fault']}", file=sys.stderr)
                    damaged += 1
                    continue
                x, y = np.frombuffer(row["centres"], np.float32).reshape(-1, 2).T
                writer.write_table(pa.table([[name] * len(x), np.arange(len(x)), x, y], schema=SCHEMA))
        Path(scratch, "tracks").replace(output)
    return damaged


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="searched with its subfolders")
    parser.add_argument("output", type=Path)
    parser.add_argument("--address", default="local", help="a cluster to join; by default a local Ray is started")
    parser.add_argument("--model", type=Path, default=Path(__file__).resolve().parents[2] / "data" / "tracker.onnx")
    args = parser.parse_args()

    folder = args.folder.resolve()
    videos = sorted(path for path in folder.rglob("*") if path.suffix.lower() in ENDINGS and not path.is_dir())
    if not videos:
        parser.error(f"there is no video in {args.folder}: expected names that end in {', '.join(sorted(ENDINGS))}")
    if args.output.suffix != ".parquet" or not args.output.parent.is_dir():
        parser.error(f"the output is {args.output}, expected a name that ends in .parquet, in a folder that exists")
    try:
        net = gyre.readNet(args.model)
        net.openStream().step(gyre.blobFromImage(np.zeros((*MODEL_SIZE, 3), np.uint8)))
    except gyre.Error as error:
        parser.error(str(error))

    ray.init(address=args.address, logging_level="error", log_to_driver=False)
    ray.data.DataContext.get_current().enable_progress_bars = False
    items = ray.data.from_items(
        [{"path": bytes(path)} for path in videos], override_num_blocks=min(len(videos), 10_000)
    )
    tracks = items.map(Tracker, fn_constructor_args=[ray.put(net)], num_cpus=1)
    damaged = write_tracks(tqdm(tracks.iter_rows(), total=len(videos), unit="video"), folder, args.output)
    print(f"{args.output}: the tracks of {len(videos) - damaged} of {len(videos)} videos")
    return int(damaged > 0)


if __name__ == "__main__":
    sys.exit(main())
