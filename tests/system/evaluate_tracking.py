"""Prints the IDF1 of nightjar.Tracker on seeded scenes, from py-motmetrics. Usage: evaluate_tracking.py SEED..."""

import sys

import motmetrics
import nightjar
import numpy as np
from nightjar import _library, _result

FRAME_COUNT, OBJECT_COUNT, OCCLUSION_FRAMES = 300, 20, 10


def generate_trajectories(rng):
    """Yields (boxes, in_frame, occluded) for objects of similar size whose paths cross near the center of 1280x720."""
    for _ in range(OBJECT_COUNT):
        time = np.arange(FRAME_COUNT)[:, None] - rng.uniform(60, 240)
        heading = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.004) * time
        path = np.cumsum(rng.uniform(2, 9) * np.hstack([np.cos(heading), np.sin(heading)]), 0)
        centers = path - path[np.abs(time).argmin()] + [640, 360] + rng.normal(0, 60, 2)
        sizes = rng.uniform([30, 60], [60, 120]) * np.exp(rng.normal(0, 0.001) * time)
        occluded = np.zeros(FRAME_COUNT, bool)
        for start in rng.integers(0, FRAME_COUNT, 4):
            occluded[start : start + OCCLUSION_FRAMES] = True
        yield np.hstack([centers - sizes / 2, sizes]), ((centers > 0) & (centers < [1280, 720])).all(1), occluded


def create_result(rows):
    records = np.array([(box, score, 0) for box, score in rows], _result.BOX_DTYPE)
    return nightjar.Result(_library.Result(1280, 720, len(rows), records.ctypes.data), ["thing"], None, False)


def compute_idf1(seed):
    """Occluded objects stay in the ground truth. Box noise is 4% of the size, and a sixth of the scores are low."""
    rng = np.random.default_rng(seed)
    objects, tracker, accumulator = (
        list(generate_trajectories(rng)),
        nightjar.Tracker(),
        motmetrics.MOTAccumulator(auto_id=True),
    )
    for frame in range(FRAME_COUNT):
        ground_truth = {i: boxes[frame] for i, (boxes, in_frame, _) in enumerate(objects) if in_frame[frame]}
        noisy_boxes = [
            box + rng.normal(0, 0.04, 4) * np.tile(box[2:], 2)
            for i, box in ground_truth.items()
            if not objects[i][2][frame]
        ]
        rows = [(box, rng.uniform(0.1, 1)) for box in noisy_boxes]
        rows += [
            (rng.uniform([0, 0, 30, 60], [1200, 600, 60, 120]), rng.uniform(0.1, 0.3)) for _ in range(rng.poisson(0.3))
        ]
        rng.shuffle(rows)
        tracks = tracker.update(create_result(rows))
        distances = motmetrics.distances.iou_matrix(
            list(ground_truth.values()), [track.box[:4] for track in tracks], 0.5
        )
        accumulator.update(list(ground_truth), [track.id for track in tracks], distances)
    return motmetrics.metrics.create().compute(accumulator, metrics=["idf1"])["idf1"].item()


print(*(f"{compute_idf1(int(seed)):.4f}" for seed in sys.argv[1:]))
