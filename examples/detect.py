"""Detects objects in an image and draws them in predictions.jpg. Usage: python detect.py CFG WEIGHTS NAMES IMAGE"""

import sys

import nightjar

if len(sys.argv) != 5:
    sys.exit(__doc__)
cfg_path, weights_path, names_path, image_path = sys.argv[1:]
try:
    result = nightjar.Detector(cfg_path, weights_path, names_path)(image_path)
except nightjar.Error as error:
    sys.exit(f"error: {error}")
for box in result:
    print(f"{box.name} {box.score:.0%} at {box.left:.0f}, {box.top:.0f}, {box.width:.0f} x {box.height:.0f}")
result.save("predictions.jpg")
