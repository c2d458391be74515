"""Multi-object tracking."""

import ctypes
import struct
import weakref
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from . import _library as c
from ._result import BOX_DTYPE, Box

# nightjar_track: box.class_id, id, index and frames
TRACK_STRUCT = struct.Struct("20x4i12x")


class Track(NamedTuple):
    id: int
    box: Box
    frames: int


class Tracker:
    """Assigns persistent IDs to the objects of one video."""

    def __init__(self, threshold: float = 0.25, patience: int = 30, min_frames: int = 3) -> None:
        """Only a score above `threshold` can start a track. An unmatched track is kept for `patience` frames.

        A track is returned once it has been detected in `min_frames` frames, or with a score of at least 0.7.
        """
        self._handle: int = c.check_result(c.open_tracker(threshold, patience))
        weakref.finalize(self, c.close_tracker, self._handle).atexit = False
        c.check_result(c.set_min_frames(self._handle, min_frames))
        self._class_names: dict[int, str] = {}

    def update(self, result: Iterable[Box]) -> list[Track]:
        """Updates the tracker with the next frame's boxes, and returns the matched tracks, sorted by ID.

        `result` is a Result or any other sequence of Box. A track's box has the class with the most evidence so far.
        """
        boxes = list(result)
        for box in boxes:
            if not isinstance(box, Box):
                raise TypeError(f"update takes a sequence of Box, but an element is a {type(box).__name__}")
            self._class_names[box.class_id] = box.name
        records = np.array([(box[:4], box.score, box.class_id) for box in boxes], BOX_DTYPE)
        c_result = c.Result(count=len(boxes), boxes=records.ctypes.data)
        track_count = ctypes.c_int()
        tracks_address = c.check_result(c.update_tracker(self._handle, c_result, track_count))
        track_bytes = ctypes.string_at(tracks_address, track_count.value * TRACK_STRUCT.size)
        c.free_tracks(tracks_address)
        return [
            Track(track_id, boxes[index]._replace(class_id=class_id, name=self._class_names[class_id]), frames)
            for class_id, track_id, index, frames in TRACK_STRUCT.iter_unpack(track_bytes)
        ]

    def __reduce__(self) -> str:
        raise TypeError("a Tracker cannot be pickled or copied")
