"""Object detection with Darknet's YOLO models.

>>> detector = nightjar.Detector("yolov4-tiny")
>>> for box in detector("dog.jpg"):
...     print(box.name, box.score, box.left, box.top, box.width, box.height)
"""

from ._detector import Detector
from ._images import ImageLike
from ._library import Error, get_version
from ._result import Box, Result
from ._tracker import Track, Tracker

__all__ = ["Box", "Detector", "Error", "ImageLike", "Result", "Track", "Tracker"]
__version__ = get_version()
