"""Parses and compares the program's results. The GPU bundle and the system tests share these functions."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# Darknet's resize to 320 rows turns the last row of these images nearly black, through a rounding error that depends on
# the image's height. Nightjar's does not, so their scores differ by up to 0.03.
DARKENED_IMAGES = {"000000030213", "000000229358", "000000434204", "000000555705"}


def read_recorded_frames(data: Path, model: str) -> list[Json]:
    """Darknet's detections on coco74, without DARKENED_IMAGES."""
    frames = json.loads((data / f"reference/{model}.result.json").read_text())
    return [frame for frame in frames if Path(frame["filename"]).stem not in DARKENED_IMAGES]


def parse_last_map(text: str) -> float:
    return float(re.findall(r"mean average precision \(mAP@[\d.]+\) = ([\d.]+)", text)[-1])


def compute_distance(a: Json, b: Json) -> float:
    """The largest difference in coordinates or confidence between two detections; 1 if their classes differ."""
    values = [[*o["relative_coordinates"].values(), o["confidence"]] for o in (a, b)]
    return float(max(abs(x - y) for x, y in zip(*values, strict=True))) if a["name"] == b["name"] else 1


def compute_iou(a: Json, b: Json) -> float:
    (ax, ay, aw, ah), (bx, by, bw, bh) = (o["relative_coordinates"].values() for o in (a, b))
    # The intersection: along each axis, the overlap of two intervals of lengths p and q whose centers are d apart.
    area = math.prod(max(0, min(p, q, (p + q) / 2 - abs(d))) for p, q, d in ((aw, bw, ax - bx), (ah, bh, ay - by)))
    return float(area / (aw * ah + bw * bh - area))


def matches_in_float(a: Json, b: Json) -> bool:
    return compute_distance(a, b) <= 0.002


def matches_in_half(a: Json, b: Json) -> bool:
    return bool(a["name"] == b["name"] and abs(a["confidence"] - b["confidence"]) <= 0.02 and compute_iou(a, b) > 0.95)


def find_unmatched(
    actual: list[Json], expected: list[Json], matches: Callable[[Json, Json], bool], min_confidence: float
) -> list[Json]:
    """Detections of either list of frames, from `min_confidence` up, that match none in the other list's frame."""
    return [
        detection
        for pair in zip(actual, expected, strict=True)
        for frame, other in (pair, pair[::-1])
        for detection in frame["objects"]
        if detection["confidence"] >= min_confidence and not any(matches(detection, o) for o in other["objects"])
    ]


def edit_cfg(source: Path, target: Path, head: str = "", **keys: object) -> Path:
    """Copies a cfg with `keys` replaced in [net], and the lines of `head` appended to its last section."""
    text = re.sub(rf"^({'|'.join(keys)}) *=.*\n", "", Path(source).read_text(), flags=re.MULTILINE)
    lines = "".join(f"\n{key}={value}" for key, value in keys.items())
    Path(target).write_text(text.replace("[net]", "[net]" + lines) + head)
    return target
