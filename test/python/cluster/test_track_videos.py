import os
import subprocess
import sys

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from models import ROOT, TRACKER

import gyre


def write_clip(path, frames):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 25, (64, 64))
    for k in range(frames):
        writer.write(cv2.circle(np.full((64, 64, 3), 90, np.uint8), (10 + k % 40, 30), 6, (0, 140, 255), -1))
    writer.release()


def track_here(path):
    video, stream, centres = cv2.VideoCapture(str(path)), gyre.readNet(TRACKER).openStream(), []
    while (frame := video.read()[1]) is not None:
        small = cv2.resize(frame, (32, 32), interpolation=cv2.INTER_AREA)
        centres.append(64 * stream.step(gyre.blobFromImage(small, 1 / 255))[0])
    return centres


@pytest.mark.parametrize("joins", [True, False])
def test_damaged_videos_are_reported_and_the_rest_are_tracked(cluster, tmp_path, joins):
    (tmp_path / "día 2").mkdir()
    good = {"a.avi": 12, "día 2/b.AVI": 20}
    for name, frames in (good | {"cut.avi": 200}).items():
        write_clip(tmp_path / name, frames)
    os.truncate(tmp_path / "cut.avi", (tmp_path / "cut.avi").stat().st_size // 2)
    (tmp_path / "text.mp4").write_text("not a video")

    command = [sys.executable, ROOT / "samples" / "videos" / "track_videos.py", tmp_path, tmp_path / "tracks.parquet"]
    command += ["--address", cluster.address] if joins else []
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert result.returncode == 1 and "2 of 4 videos" in result.stdout, result.stderr
    assert "cut.avi: it ends after" in result.stderr and "text.mp4: it has no frame" in result.stderr
    assert "4/4" in result.stderr

    rows = pq.read_table(tmp_path / "tracks.parquet").to_pylist()
    assert len(rows) == sum(good.values())
    for name in good:
        track = [(row["x"], row["y"]) for row in rows if row["file"] == name]
        np.testing.assert_allclose(track, track_here(tmp_path / name), atol=1e-3)
