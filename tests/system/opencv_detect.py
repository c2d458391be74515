"""Prints OpenCV DNN's detections as JSON rows of class, confidence, x, y, w, h.

Usage: opencv_detect.py CFG WEIGHTS IMAGE. The image must have the network's input size.
"""

import json
import sys

import cv2
import numpy as np

network = cv2.dnn.readNetFromDarknet(sys.argv[1], sys.argv[2])
network.setInput(cv2.dnn.blobFromImage(cv2.imread(sys.argv[3]), 1 / 255, swapRB=True))
predictions = np.concatenate(network.forward(network.getUnconnectedOutLayersNames()))
rows = [
    [int(class_id), float(predictions[index, 5 + class_id]), *predictions[index, :4].tolist()]
    for index, class_id in np.argwhere(predictions[:, 5:] > 0)
]
print(json.dumps(rows))
