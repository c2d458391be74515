"""Generates and decodes videos with the ffmpeg command."""

import re

import numpy as np
from live_helpers import run_ffmpeg

FRAME_COUNT = 8
H264 = "-c:v libx264 -preset veryfast -pix_fmt yuv420p"


def split_ppm(data):
    frames = []
    while data:
        header = re.match(rb"P6\n(\d+) (\d+)\n255\n", data)
        shape = int(header[2]), int(header[1]), 3
        frames.append(np.frombuffer(data, np.uint8, np.prod(shape), header.end()).reshape(shape))
        data = data[header.end() + np.prod(shape) :]
    return frames


def decode_with_ffmpeg(path):
    return split_ppm(
        run_ffmpeg("-i", path, "-fps_mode", "passthrough", "-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe", "-")
    )


def generate_video(path, options=H264, size="96x64", frame_count=FRAME_COUNT, fps=25):
    run_ffmpeg("-f", "lavfi", "-i", f"testsrc=size={size}:rate={fps}", *options.split(), "-frames:v", frame_count, path)
    return path


def count_frames(result):
    return result.stdout.count("Objects:")
