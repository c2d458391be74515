"""ctypes bindings for nightjar.h. ctypes releases the GIL during each call."""

import atexit
import ctypes
import logging
import operator
import os
import struct
from ctypes import POINTER, c_char_p, c_int, c_void_p
from pathlib import Path
from typing import Any

StrPath = str | os.PathLike[str]

# The values of nightjar_image.format and nightjar_settings.fit.
RGB, BGR, RGBA, BGRA, GRAY = range(5)
FIT_BY_CFG, STRETCH, LETTERBOX = range(3)


class Error(RuntimeError):
    """A failure in the C library. The message describes the cause and, where possible, the fix."""


class Options(ctypes.Structure):
    _fields_ = (
        ("device", c_char_p),
        ("precision", c_char_p),
        ("gpu", c_int),
        ("threads", c_int),
        ("batch", c_int),
        ("width", c_int),
        ("height", c_int),
        ("reserved", c_int * 7),
    )


class Info(ctypes.Structure):
    _fields_ = (
        ("width", c_int),
        ("height", c_int),
        ("channels", c_int),
        ("classes", c_int),
        ("names", POINTER(c_char_p)),
        ("device", c_char_p),
    )


# nightjar_image and nightjar_settings are built with struct.pack, which is much faster than a ctypes.Structure.
# path, encoded, encoded_size, pixels, width, height, stride, format
pack_image = struct.Struct("PPNPiini12x").pack
# threshold, nms, fit, agnostic_nms, tile, class_ids, class_count
pack_settings = struct.Struct("ffi12xiiPi20x").pack


class Result(ctypes.Structure):
    _fields_ = (("width", c_int), ("height", c_int), ("count", c_int), ("boxes", c_void_p))


_dll = ctypes.CDLL(str(Path(__file__).with_name("darknet.dll" if os.name == "nt" else "libdarknet.so")))


def _bind_function(name: str, return_type: Any, *argument_types: Any) -> Any:
    function = getattr(_dll, f"nightjar_{name}")
    function.restype, function.argtypes = return_type, argument_types
    return function


_LogCallback = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)
_get_version = _bind_function("version", c_char_p)
_get_last_error = _bind_function("last_error", c_char_p)
_set_log = _bind_function("set_log", None, _LogCallback, c_void_p)
open_model = _bind_function("open", c_void_p, c_char_p, c_char_p, c_char_p, POINTER(Options))
close_model = _bind_function("close", None, c_void_p)
get_model_info = _bind_function("describe", POINTER(Info), c_void_p)
detect = _bind_function("detect", c_void_p, c_void_p, c_char_p, c_int, c_char_p)
free_results = _bind_function("free_results", None, c_void_p)
open_tracker = _bind_function("open_tracker", c_void_p, ctypes.c_float, c_int)
close_tracker = _bind_function("close_tracker", None, c_void_p)
set_min_frames = _bind_function("set_min_frames", c_int, c_void_p, c_int)
update_tracker = _bind_function("follow", c_void_p, c_void_p, POINTER(Result), POINTER(c_int))
free_tracks = _bind_function("free_tracks", None, c_void_p)
draw_boxes = _bind_function("draw", c_int, c_char_p, POINTER(Result), POINTER(c_char_p), c_int, c_void_p)
save_image = _bind_function("save", c_int, c_char_p, c_char_p)


def decode_text(encoded: bytes) -> str:
    return encoded.decode(errors="replace")


def get_version() -> str:
    return decode_text(_get_version())


def check_result(result: Any) -> Any:
    if not result:
        raise Error(decode_text(_get_last_error()))
    return result


def require_int32(name: str, value: int) -> int:
    """ctypes would silently truncate a larger integer."""
    if not -(2**31) <= operator.index(value) < 2**31:
        raise ValueError(f"{name} is out of range: {value}")
    return operator.index(value)


def encode_path(path: StrPath) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"the path {path!r} contains a null byte")
    return encoded


def _forward_log(level: int, message: bytes, _user_data: object) -> None:
    logging.getLogger("nightjar").log(logging.WARNING if level else logging.INFO, "%s", decode_text(message))


_log_callback = _LogCallback(_forward_log)
_set_log(_log_callback, None)
# Unregister the callback at exit, because the library must not call into a finalized interpreter.
atexit.register(_set_log, _LogCallback(), None)
