"""The detections of one image."""

import ctypes
from collections.abc import Iterator, Sequence
from copy import copy as shallow_copy
from typing import Any, NamedTuple, Self, SupportsIndex, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _images
from . import _library as c

BOX_DTYPE = np.dtype([("box", np.float32, 4), ("score", np.float32), ("class_id", np.int32)])
BOX_BYTES = BOX_DTYPE.itemsize


class Box(NamedTuple):
    """Coordinates are in image pixels, and are not clipped to the image."""

    left: float
    top: float
    width: float
    height: float
    score: float
    class_id: int
    name: str


class Result:
    """An image's boxes by descending score. `np.asarray` returns rows of (left, top, width, height, score, class)."""

    def __init__(self, c_result: c.Result, names: Sequence[str], image: Any, bgr: bool) -> None:
        self._box_bytes = ctypes.string_at(c_result.boxes, c_result.count * BOX_BYTES)
        self._names, self._image, self._bgr = names, image, bgr
        self.width: int = c_result.width
        self.height: int = c_result.height

    @property
    def _records(self) -> NDArray[np.void]:
        return np.frombuffer(self._box_bytes, BOX_DTYPE)

    def __len__(self) -> int:
        return len(self._box_bytes) // BOX_BYTES

    @overload
    def __getitem__(self, index: slice | Sequence[int] | NDArray[Any]) -> Self: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, index: SupportsIndex) -> Box: ...
    def __getitem__(self, index: Any) -> Box | Self:
        """An integer selects a Box. A slice, a boolean mask or an index array selects a Result for the same image."""
        record = self._records[index]
        if record.ndim > 1:
            raise IndexError(f"an index array must have one dimension, not {record.ndim}")
        if record.ndim == 1:
            subset = shallow_copy(self)
            subset._box_bytes = record.tobytes()
            return subset
        left, top, width, height = record["box"].tolist()
        class_id = int(record["class_id"])
        return Box(left, top, width, height, float(record["score"]), class_id, self._names[class_id])

    def __iter__(self) -> Iterator[Box]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        summary = ", ".join(f"{box.name} {box.score:.0%}" for box in self)
        return f"<Result of {self.width}x{self.height}: {summary or 'nothing'}>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a Result cannot be converted to an array without a copy")
        return np.column_stack([self.xywh, self.scores, self.class_ids]).astype(dtype or np.float32)

    @property
    def xywh(self) -> NDArray[np.float32]:
        """An (N, 4) array of left, top, width and height."""
        return np.array(self._records["box"], np.float32)

    @property
    def xyxy(self) -> NDArray[np.float32]:
        """An (N, 4) array of left, top, right and bottom."""
        corners = self.xywh
        corners[:, 2:] += corners[:, :2]
        return corners

    @property
    def scores(self) -> NDArray[np.float32]:
        return np.array(self._records["score"], np.float32)

    @property
    def class_ids(self) -> NDArray[np.int32]:
        return np.array(self._records["class_id"], np.int32)

    def draw(self) -> NDArray[np.uint8]:
        """Returns a copy of the image's current pixels with boxes and labels: BGR if `bgr` was set, otherwise RGB."""
        annotated = self._draw_rgb()
        return np.ascontiguousarray(annotated[:, :, ::-1]) if self._bgr else annotated

    def save(self, path: c.StrPath) -> None:
        """Writes the annotated image to a .png or .jpg file."""
        c_image, _owner = _images.to_c_image(self._draw_rgb(), bgr=False)
        c.check_result(c.save_image(c_image, c.encode_path(path)))

    def _draw_rgb(self) -> NDArray[np.uint8]:
        c_image, _owner = _images.to_c_image(self._image, self._bgr)
        annotated = np.empty((self.height, self.width, 3), np.uint8)
        names = (ctypes.c_char_p * len(self._names))(*(name.encode() for name in self._names))
        c_result = c.Result(self.width, self.height, len(self), _images.get_data_address(self._records))
        c.check_result(c.draw_boxes(c_image, c_result, names, len(names), annotated.ctypes.data))
        return annotated
