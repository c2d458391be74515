"""Model loading and inference."""

import os
import weakref
from collections.abc import Iterable
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from . import _images
from . import _library as c
from ._images import ImageLike
from ._result import Result

ClassSelection = int | str | Iterable[int | str]


class _Model:
    """Owns the C model handle. Calls in progress hold a reference, so Detector.close() cannot free it during one."""

    def __init__(self, handle: int) -> None:
        self.handle = handle
        weakref.finalize(self, c.close_model, handle).atexit = False  # daemon threads may still be in a call


class Detector:
    """A loaded model. It is thread-safe, and a forked child process can use it on the CPU."""

    def __init__(
        self,
        cfg: c.StrPath,
        weights: c.StrPath | None = None,
        names: c.StrPath | Iterable[str] | None = None,
        *,
        device: Literal["cpu", "cuda"] | None = None,
        gpu: int = 0,
        precision: Literal["float", "half", "int8"] | None = None,
        threads: int = 0,
        batch: int = 1,
        size: int | tuple[int, int] | None = None,
    ) -> None:
        """Without `weights`, `cfg` is the name of a pretrained model, which is downloaded on first use.

        `names` is a file with one class name per line, or the names themselves. `batch` is the GPU batch size. `size`
        replaces the cfg's input size, as one side or as (width, height).
        """
        width, height = size if isinstance(size, tuple | list) else (size or 0, size or 0)
        options = c.Options(
            device.encode() if device else None,
            precision.encode() if precision else None,
            c.require_int32("gpu", gpu),
            c.require_int32("threads", threads),
            c.require_int32("batch", batch),
            c.require_int32("size", width),
            c.require_int32("size", height),
        )
        names_path = c.encode_path(names) if isinstance(names, str | os.PathLike) else None
        weights_path = None if weights is None else c.encode_path(weights)
        model = _Model(c.check_result(c.open_model(c.encode_path(cfg), weights_path, names_path, options)))
        info = c.get_model_info(model.handle).contents
        class_names = None if names is None or isinstance(names, str | os.PathLike) else tuple(names)
        if class_names is not None and len(class_names) != info.classes:
            raise ValueError(f"there are {len(class_names)} names, but {cfg} has classes={info.classes}")
        self._model: _Model | None = model
        self.names: tuple[str, ...] = class_names or tuple(c.decode_text(name) for name in info.names[: info.classes])
        self.width: int = info.width
        self.height: int = info.height
        self.device: str = c.decode_text(info.device)

    def __call__(
        self,
        image: ImageLike,
        *,
        threshold: float = 0.25,
        nms: float = 0.45,
        letterbox: bool | None = None,
        bgr: bool = False,
        agnostic_nms: bool = False,
        classes: ClassSelection | None = None,
        tile: bool = False,
    ) -> Result:
        """Detects objects in one image. Set `bgr` for OpenCV arrays. `letterbox` defaults to the cfg's setting.

        `classes` keeps only those names or indices. `tile` detects in overlapping tiles at the image's own resolution.
        """
        c_image, _owner = _images.to_c_image(image, bgr)
        results_address = self._detect(c_image, 1, threshold, nms, letterbox, agnostic_nms, classes, tile)
        try:
            return Result(c.Result.from_address(results_address), self.names, image, bgr)
        finally:
            c.free_results(results_address)

    def detect_batch(
        self,
        images: Iterable[ImageLike],
        *,
        threshold: float = 0.25,
        nms: float = 0.45,
        letterbox: bool | None = None,
        bgr: bool = False,
        agnostic_nms: bool = False,
        classes: ClassSelection | None = None,
        tile: bool = False,
    ) -> list[Result]:
        """Detects objects in several images of any sizes and types. File decoding overlaps inference."""
        # An array with fewer than 4 dimensions whose last one can be channels is one HWC image, not a batch.
        if isinstance(images, str | bytes) or (
            isinstance(images, np.ndarray) and images.ndim < 4 and images.shape[-1] < 5
        ):
            raise TypeError("detect_batch got one image; call the detector on it, or put it in a list")
        inputs = list(images)
        c_images_and_owners = [_images.to_c_image(image, bgr) for image in inputs]
        c_images = b"".join(c_image for c_image, _owner in c_images_and_owners)
        results_address = self._detect(c_images, len(inputs), threshold, nms, letterbox, agnostic_nms, classes, tile)
        try:
            results = (c.Result * len(inputs)).from_address(results_address)
            return [Result(results[i], self.names, image, bgr) for i, image in enumerate(inputs)]
        finally:
            c.free_results(results_address)

    def close(self) -> None:
        """Frees the model's memory now instead of when the detector is garbage-collected."""
        self._model = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a Detector cannot be pickled; create one in each process, or inherit it through fork")

    def _find_class_ids(self, classes: ClassSelection) -> NDArray[np.intc]:
        class_ids = []
        for item in classes if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]:
            if not isinstance(item, str):
                class_ids.append(c.require_int32("classes", item))
                continue
            exact_matches = [class_id for class_id, name in enumerate(self.names) if name == item]
            matches = exact_matches or [i for i, name in enumerate(self.names) if name.lower() == item.lower()]
            if not matches:
                raise ValueError(f"the model has no class {item!r}; see the detector's names")
            class_ids += matches
        if not class_ids:
            raise ValueError("classes is empty; pass None to keep all classes")
        return np.array(class_ids, np.intc)

    def _detect(
        self,
        c_images: bytes,
        image_count: int,
        threshold: float,
        nms: float,
        letterbox: bool | None,
        agnostic_nms: bool,
        classes: ClassSelection | None,
        tile: bool,
    ) -> int:
        """Returns the address of a nightjar_result array, which the caller must free."""
        model = self._model
        if model is None:
            raise ValueError("the detector has been closed")
        fit = c.FIT_BY_CFG if letterbox is None else c.LETTERBOX if letterbox else c.STRETCH
        class_ids = None if classes is None else self._find_class_ids(classes)
        class_fields = (0, 0) if class_ids is None else (_images.get_data_address(class_ids), len(class_ids))
        settings = c.pack_settings(threshold, nms, fit, agnostic_nms, tile, *class_fields)
        results_address: int = c.check_result(c.detect(model.handle, c_images, image_count, settings))
        return results_address
