"""Converts Python images to nightjar_image structs, without a copy if the memory layout allows."""

import ctypes
import os
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from . import _library as c


class PilImage(Protocol):
    @property
    def mode(self) -> str: ...
    def convert(self, mode: str) -> Any: ...


ImageLike = c.StrPath | bytes | bytearray | memoryview | NDArray[np.uint8] | PilImage


class _ArrayInterface(ctypes.Structure):
    """PyArrayInterface of NumPy's array interface protocol, up to the data pointer."""

    _fields_ = (
        ("two", ctypes.c_int),
        ("nd", ctypes.c_int),
        ("typekind", ctypes.c_char),
        ("itemsize", ctypes.c_int),
        ("flags", ctypes.c_int),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("data", ctypes.c_size_t),
    )


_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def to_c_image(image: ImageLike, bgr: bool) -> tuple[bytes, object]:
    """Returns a packed nightjar_image, and the object that owns the memory it points to."""
    if isinstance(image, np.ndarray):
        return _array_to_c_image(image, bgr)
    if isinstance(image, str | os.PathLike):
        path = np.frombuffer(c.encode_path(image) + b"\0", np.uint8)
        return c.pack_image(get_data_address(path), 0, 0, 0, 0, 0, 0, 0), path
    if isinstance(image, bytes | bytearray | memoryview):
        encoded = np.frombuffer(image, np.uint8)
        return c.pack_image(0, get_data_address(encoded), encoded.size, 0, 0, 0, 0, 0), encoded
    if hasattr(image, "convert") and hasattr(image, "mode"):
        return _array_to_c_image(_pil_to_array(image), bgr=False)
    hint = "; cv2.imread returns None for a file that it cannot read" if image is None else ""
    raise TypeError(
        f"image must be a path, encoded bytes, a NumPy array or a PIL image, not {type(image).__name__}{hint}"
    )


def get_data_address(array: NDArray[Any]) -> int:
    # This is faster than array.ctypes.data and __array_interface__. ctypes' from_buffer would reject read-only and
    # strided arrays.
    capsule = array.__array_struct__  # owns the struct, so it must outlive the read
    address: int = _ArrayInterface.from_address(_get_capsule_pointer(capsule, None)).data
    return address


def _pil_to_array(image: PilImage) -> NDArray[np.uint8]:
    if image.mode.startswith("I;16"):  # convert() would clip 16-bit values instead of scaling them
        return np.asarray(np.asarray(image) >> 8, np.uint8)
    if image.mode in ("I", "F"):
        raise ValueError(f"a PIL image of mode {image.mode} has no fixed range; scale it to 8 bits")
    return np.asarray(image if image.mode in ("L", "RGB", "RGBA") else image.convert("RGB"))


def _array_to_c_image(array: NDArray[Any], bgr: bool) -> tuple[bytes, object]:
    if array.dtype.type is not np.uint8:
        raise TypeError(f"an image array must have dtype uint8, not {array.dtype}")
    if array.ndim == 2:
        array = array[:, :, None]
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4):
        hint = "; use detect_batch for several images" if array.ndim == 4 else ""
        raise ValueError(f"an image array must be HWC with 1, 3 or 4 channels, but has shape {array.shape}{hint}")
    height, width, channels = array.shape
    if height * width > 1 << 28:
        raise ValueError(f"the image size {width}x{height} exceeds the limit of 256 megapixels; downscale the image")
    if channels == 3 and array.strides[2] == -1:  # a channel-reversed view, such as frame[..., ::-1]
        array, bgr = array[:, :, ::-1], not bgr
    row_stride, pixel_stride, channel_stride = array.strides
    if pixel_stride != channels or abs(row_stride) < width * channels or (channel_stride != 1 and channels > 1):
        array, row_stride = np.ascontiguousarray(array), width * channels
    pixel_format = c.GRAY if channels == 1 else (c.RGB if channels == 3 else c.RGBA) + bool(bgr)  # BGR(A) is RGB(A) + 1
    return c.pack_image(0, 0, 0, get_data_address(array), width, height, row_stride, pixel_format), array
