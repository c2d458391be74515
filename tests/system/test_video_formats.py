"""The frames that `detector demo` decodes, compared with the ffmpeg command's."""

import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, ROOT, run_command
from live_helpers import needs_video, probe_video
from video_helpers import FRAME_COUNT, H264, count_frames, decode_with_ffmpeg, generate_video, split_ppm

pytestmark = needs_video


@pytest.fixture(scope="module")
def dump_frames(tmp_path_factory):
    """Returns the exact RGB frames that the video module gives for a file."""
    program = tmp_path_factory.mktemp("dump") / "dump_frames"
    source = Path(__file__).with_name("dump_frames.cpp")
    run_command(
        "g++",
        "-std=c++23",
        "-static-libstdc++",
        f"-I{ROOT}/src",
        source,
        BUILD / "libdarknet-video.so",
        f"-Wl,-rpath,{BUILD}",
        "-o",
        program,
    )
    return lambda path: split_ppm(subprocess.run([program, path], stdout=subprocess.PIPE, check=True).stdout)


def assert_same_frames(actual, expected):
    assert [frame.shape for frame in actual] == [frame.shape for frame in expected] != []
    assert max(np.abs(a.astype(int) - b).max() for a, b in zip(actual, expected, strict=True)) <= 1


@pytest.mark.parametrize(
    ("extension", "options", "size"),
    [
        *((extension, H264, "96x64") for extension in ("mp4", "mov", "mkv", "ts", "flv", "avi", "h264")),
        ("mp4", H264 + " -movflags frag_keyframe+empty_moov", "98x66"),
        ("mp4", H264 + " -colorspace bt709 -color_range tv", "96x64"),
        ("mp4", H264 + " -colorspace bt2020nc -color_range pc", "96x64"),
        ("mp4", H264 + " -flags +ildct+ilme", "96x64"),
        ("mkv", H264 + " -vf setpts=N*N/25/TB -fps_mode passthrough", "96x64"),
        ("mp4", H264 + " -vf setpts=N*N/25/TB -fps_mode passthrough", "96x64"),
        *(("mkv", f"-c:v libx264 -pix_fmt {name}", "96x64") for name in ("yuv422p", "yuv420p10le", "yuvj420p", "gray")),
        ("mkv", "-c:v libx264 -pix_fmt yuv444p", "97x63"),
        ("mp4", "-c:v libx265 -x265-params log-level=none -pix_fmt yuv420p10le", "96x64"),
        ("webm", "-c:v libvpx -pix_fmt yuv420p", "97x63"),
        ("webm", "-c:v libvpx-vp9 -pix_fmt yuv420p -color_range pc", "96x64"),
        ("avi", "-c:v mpeg4", "100x60"),
        ("avi", "-c:v mjpeg -pix_fmt yuvj422p", "97x63"),
        ("avi", "-c:v rawvideo -pix_fmt bgr24", "97x63"),
        ("mpg", "-c:v mpeg2video -bf 2", "96x64"),
        ("wmv", "-c:v wmv2", "96x64"),
        ("mov", "-c:v prores", "96x64"),
        ("mov", "-c:v png -pix_fmt rgba", "33x17"),
        ("mkv", "-c:v ffv1 -pix_fmt gray16le", "33x17"),
        ("y4m", "-pix_fmt yuv420p", "34x18"),
        ("gif", "", "33x17"),
    ],
)
def test_decoded_frames_match_ffmpeg(run_demo, dump_frames, tmp_path, extension, options, size):
    path = generate_video(tmp_path / f"video.{extension}", options, size)
    assert_same_frames(dump_frames(path), decode_with_ffmpeg(path))
    assert count_frames(run_demo(path)) == FRAME_COUNT


def set_display_matrix(path, a, b, c, d):
    """Writes the 2x2 transform [[a, b], [c, d]] into the MP4 track header, in 16.16 fixed point."""
    data = bytearray(path.read_bytes())
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, *(round(65536 * value) for value in (a, b, 0, c, d)))
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("matrix", [m for s in (1, -1) for t in (1, -1) for m in ((s, 0, 0, t), (0, s, t, 0))])
def test_the_display_matrix_is_applied(dump_frames, tmp_path, matrix):
    path = set_display_matrix(generate_video(tmp_path / "video.mp4"), *matrix)
    assert_same_frames(dump_frames(path), decode_with_ffmpeg(path))


def test_a_rotation_by_any_angle_is_applied(dump_frames, tmp_path):
    path = set_display_matrix(generate_video(tmp_path / "video.mp4", size="320x240"), 0.866, 0.5, -0.5, 0.866)
    assert np.abs(np.array(dump_frames(path), int) - decode_with_ffmpeg(path)).mean() < 4


@pytest.mark.parametrize(
    ("extension", "options", "second_options"),
    [
        ("h264", H264, H264),
        ("ts", H264, "-c:v libx264 -pix_fmt yuv444p"),
        ("mjpeg", "-pix_fmt yuvj420p", "-pix_fmt yuvj444p"),
    ],
)
def test_each_frame_has_its_own_size_and_the_output_keeps_the_first(
    run_demo, dump_frames, tmp_path, extension, options, second_options
):
    parts = [
        generate_video(tmp_path / f"{size}.{extension}", part_options, size)
        for size, part_options in (("96x64", options), ("160x120", second_options), ("48x32", options))
    ]
    path = tmp_path / f"joined.{extension}"
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    assert_same_frames(dump_frames(path), [frame for part in parts for frame in decode_with_ffmpeg(part)])
    run_demo(path, "-out_filename", "out.mp4", "-track", "-detect_every", 3)
    assert [probe_video(tmp_path / "out.mp4")[key] for key in ("width", "height", "nb_read_frames")] == [96, 64, "24"]
