"""Image files as cameras and tools write them, decoded through the library."""

import ctypes
import io
import struct

import numpy as np
import pytest
from conftest import BUILD
from PIL import Image, ImageOps

needs_opencv = pytest.mark.skipif(not (BUILD / "libdarknet-opencv.so").exists(), reason="TIFF and WebP need OpenCV")
PIXELS = np.random.default_rng(1).integers(0, 256, (21, 35, 3), np.uint8)
SMOOTH_PIXELS = np.asarray(Image.fromarray(PIXELS).resize((350, 210), Image.BICUBIC))


class DarknetImage(ctypes.Structure):
    _fields_ = [("w", ctypes.c_int), ("h", ctypes.c_int), ("c", ctypes.c_int), ("data", ctypes.POINTER(ctypes.c_float))]


@pytest.fixture
def decode(tmp_path):
    """Returns the RGB pixels of a file's bytes, or raises ValueError with the library's message."""
    library = ctypes.CDLL(str(BUILD / "libdarknet.so"))
    library.load_image_color.restype = DarknetImage
    library.nightjar_last_error.restype = ctypes.c_char_p

    def decode_bytes(data):
        (tmp_path / "image").write_bytes(data)
        image = library.load_image_color(bytes(tmp_path / "image"), 0, 0)
        if not image.data:
            raise ValueError(library.nightjar_last_error().decode())
        chw = np.ctypeslib.as_array(image.data, (image.c, image.h, image.w))
        pixels = np.rint(255 * chw).astype(np.uint8).transpose(1, 2, 0)
        library.free_image(image)
        return pixels

    return decode_bytes


def encode(pixels, image_format, mode=None, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, image_format, **options)
    return file.getvalue()


def decode_with_pillow(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))


def create_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("maxval", [1, 63, 255, 256, 1023, 65535])
@pytest.mark.parametrize(("magic", "channels"), [("P2", 1), ("P3", 3), ("P5", 1), ("P6", 3)])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_pnm_samples_are_scaled_by_maxval(decode, magic, channels, maxval, newline):
    samples = np.random.default_rng(2).integers(0, maxval + 1, (64, 80, channels))
    header = f"{magic}\n# a comment\n80 64\n{maxval}\n".replace("\n", newline).encode()
    binary = samples.astype(">u2" if maxval > 255 else "u1").tobytes()
    raster = binary if magic in ("P5", "P6") else " ".join(map(str, samples.flat)).encode()
    assert np.abs(decode(header + raster) - samples * 255 / maxval).max() <= 0.5


def test_bitmaps_decode_in_both_encodings(decode):
    bits = PIXELS[..., 0] > 127
    expected = np.where(bits, 0, 255)[..., None]
    assert (decode(b"P4 35 21\n" + np.packbits(bits, axis=1).tobytes()) == expected).all()
    assert (decode(b"P1 35 21\n" + bytes(48 + bits.astype(np.uint8).ravel())) == expected).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    "image_format", ["JPEG", "PNG", *(pytest.param(name, marks=needs_opencv) for name in ("WEBP", "TIFF"))]
)
def test_the_exif_orientation_is_applied(decode, image_format, orientation):
    options = {"lossless": True} if image_format == "WEBP" else {}
    stored = Image.open(io.BytesIO(encode(PIXELS, image_format, **options))).convert("RGB")
    stored.info["exif"] = create_exif(orientation).tobytes()
    expected = decode_with_pillow(encode(np.asarray(stored), "PNG", exif=create_exif(orientation)))
    data = encode(PIXELS, image_format, exif=create_exif(orientation), **options)
    if image_format == "JPEG":  # a comment and an XMP segment precede the EXIF segment
        data = data[:2] + b"\xff\xfe\x00\x04hi" + b"\xff\xe1\x00\x06http" + data[2:]
    assert np.array_equal(decode(data), expected)


@pytest.mark.parametrize(
    ("image_format", "mode", "options"),
    [
        ("JPEG", "RGB", {}),
        ("JPEG", "L", {"progressive": True}),
        ("PNG", "RGBA", {}),
        ("PNG", "P", {}),
        ("BMP", "RGB", {}),
        ("BMP", "P", {}),
        ("GIF", "P", {"comment": "text"}),
        ("PPM", "RGB", {}),
        pytest.param("TIFF", "RGB", {}, marks=needs_opencv),
        pytest.param("TIFF", "L", {"compression": "tiff_lzw"}, marks=needs_opencv),
        pytest.param("WEBP", "RGB", {}, marks=needs_opencv),
        pytest.param("WEBP", "RGB", {"lossless": True}, marks=needs_opencv),
    ],
)
def test_a_complete_file_decodes_and_a_truncated_one_is_rejected(decode, image_format, mode, options):
    data = encode(SMOOTH_PIXELS, image_format, mode, **options)
    assert np.array_equal(decode(data), decode_with_pillow(data))
    for length in (20, len(data) // 2, len(data) * 9 // 10):
        with pytest.raises(ValueError, match="file is truncated"):
            decode(data[:length])


def test_a_recoverable_jpeg_warning_masks_no_later_error(decode):
    clean = encode(SMOOTH_PIXELS, "JPEG", quality=95)
    stray = clean.replace(b"\xff\xdb", b"abc\xff\xdb", 1)
    for recoverable in (stray, clean[:-2] + b"ab\xff\xd9", clean[:-2] + bytes(500) + b"\xff\xd9", clean + b"trailer"):
        assert np.array_equal(decode(recoverable), decode_with_pillow(clean))
    with pytest.raises(ValueError, match="truncated"):
        decode(stray[: len(stray) // 2])
    scan = stray.index(b"\xff\xda")
    with pytest.raises(ValueError, match="corrupt"):
        decode(stray[: scan + 6] + b"\x33" + stray[scan + 7 :])  # a Huffman table that does not exist


@pytest.mark.parametrize("position", [0.2, 0.5, 1])
def test_a_jpeg_with_zeroed_scan_data_is_corrupt(decode, position):
    data = bytearray(encode(SMOOTH_PIXELS, "JPEG", quality=95))
    end = int(position * (len(data) - 2))
    data[end - 4096 : end] = bytes(4096)
    with pytest.raises(ValueError, match="the JPEG file is corrupt"):
        decode(bytes(data))


def replace_fields(data, offset, layout, *values):
    data = bytearray(data)
    struct.pack_into(layout, data, offset, *values)
    return bytes(data)


def test_the_pixel_limit_is_checked_in_every_header(decode):
    jpeg, tiff = encode(PIXELS, "JPEG"), encode(PIXELS, "TIFF")
    for data in (
        replace_fields(jpeg, jpeg.index(b"\xff\xc0") + 5, ">HH", 30000, 30000),
        replace_fields(encode(PIXELS, "PNG"), 16, ">II", 30000, 30000),
        replace_fields(encode(PIXELS, "BMP"), 18, "<ii", 30000, -30000),
        replace_fields(encode(PIXELS, "GIF"), 6, "<HH", 30000, 30000),
        replace_fields(replace_fields(tiff, 18, "<H", 30000), 30, "<H", 30000),
        b"RIFF\x16\0\0\0WEBPVP8X\x0a\0\0\0\0\0\0\0" + (29999).to_bytes(3, "little") * 2,
        b"P5 30000 30000 255\n",
    ):
        with pytest.raises(ValueError, match="30000x30000 exceeds the limit of 256 megapixels"):
            decode(data)


def test_an_unsupported_format_is_rejected_with_its_cause(decode):
    frames = [Image.fromarray(255 - PIXELS)]
    for data, cause in (
        (encode(PIXELS[..., 0].astype(np.float32), "TIFF"), "floating-point samples"),
        (encode(PIXELS, "WEBP", save_all=True, append_images=frames), "animation"),
        (encode(PIXELS, "TGA"), "not an image in a supported format"),
    ):
        with pytest.raises(ValueError, match=cause):
            decode(data)


@pytest.mark.parametrize("image_format", ["PNG", pytest.param("TIFF", marks=needs_opencv)])
def test_sixteen_bit_samples_are_scaled(decode, image_format):
    gray = PIXELS[..., :1]
    assert (decode(encode(gray[..., 0].astype(np.uint16) * 257, image_format)) == gray).all()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("zeroed.jpg", "corrupt"),
        ("extraneous-fatal.jpg", "corrupt"),
        ("extraneous-truncated.jpg", "truncated"),
        ("truncated.gif", "truncated"),
        ("truncated.tif", "truncated"),
        ("truncated.webp", "truncated"),
        ("30000x30000.tif", "30000x30000 exceeds the limit"),
        ("float.tif", "floating-point samples"),
        ("animated.webp", "animation"),
    ],
)
def test_invalid_sample_files_are_rejected(decode, data_root, name, cause):
    with pytest.raises(ValueError, match=cause):
        decode((data_root / "cases/media" / name).read_bytes())
