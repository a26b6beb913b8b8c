import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from treadle.data.sources.images import DamagedImageError, Decoder, UnsuitableImageError, is_image

# Flat blocks survive JPEG, and no flip or turn of them looks like another.
BLOCKS = np.array([[[250, 10, 10], [10, 250, 10], [128, 128, 128]], [[10, 10, 250], [0, 0, 0], [255, 255, 255]]])
RGB = BLOCKS.repeat(32, 0).repeat(32, 1).astype(np.uint8)
GREY = RGB[..., 0]
DECODER = Decoder(10**6)


def decode(path, decoder=DECODER):
    path = Path(path)
    image = decoder(path)
    assert (image.mode, decoder.measure(path, path.read_bytes())[1:3]) == ("RGB", image.size)
    return np.asarray(image).astype(int)


def close(actual, expected, tolerance=1):
    expected = expected[..., None] if expected.ndim == 2 else expected
    return actual.shape[:2] == expected.shape[:2] and np.abs(actual - expected).mean() <= tolerance


@pytest.mark.parametrize(
    ("name", "kind", "mode"),
    [
        ("a.JPG", "JPEG", "RGB"),
        ("a.jpg", "JPEG", "CMYK"),
        ("a.tif", "TIFF", "CMYK"),
        ("a.tif", "TIFF", "RGBA"),
        ("a.webp", "WEBP", "RGB"),
        ("a.bmp", "BMP", "RGB"),
        ("a.gif", "GIF", "RGB"),
        ("really a png.jpg", "PNG", "RGBA"),
        ("猫 é.dat", "PNG", "RGB"),
    ],
)
def test_formats_and_names(name, kind, mode):
    Image.fromarray(RGB).convert(mode).save(name, kind, quality=95) if kind in ("JPEG", "WEBP") else Image.fromarray(
        RGB
    ).convert(mode).save(name, kind)
    assert is_image(Path(name))
    assert close(decode(name), RGB, 4)


def test_grey_and_palette():
    Image.fromarray(GREY).save("grey.png")
    Image.fromarray(RGB).quantize(8).save("palette.png")
    assert close(decode("grey.png"), GREY, 0)
    assert close(decode("palette.png"), RGB, 0)


def test_transparent_pixels_are_white():
    Image.fromarray(np.dstack([RGB, np.where(GREY == 10, 0, 255).astype(np.uint8)])).save("a.png")
    assert close(decode("a.png"), np.where(GREY[..., None] == 10, 255, RGB), 0)


# How a camera stores an upright scene under each orientation, from the EXIF standard.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif", "deep.png", "deep.tif"])
def test_exif_rotation(name, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    deep = name.startswith("deep")
    Image.fromarray(STORED[orientation](GREY.astype(np.uint16) * 257 if deep else RGB).copy()).save(name, exif=exif)
    assert close(decode(name), GREY if deep else RGB, 6)


def test_a_draft_of_a_turned_jpeg_is_large_enough():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (800, 200)).save("a.jpg", exif=exif)
    assert DECODER(Path("a.jpg"), at_least=(50, 200)).size == (50, 200)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("picture", [GREY, RGB], ids=["grey", "colour"])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_data_in_sixteen_bits_keeps_its_contrast(name, picture, bits):
    values = (picture / 255 * (2**bits - 1)).round().astype(np.uint16)
    if name == "a.png":
        Path(name).write_bytes(imagecodecs.png_encode(values))
    else:
        tifffile.imwrite(name, values, compression="lzw")
    assert close(decode(name), picture, 0.2)


def test_a_dark_image_stays_dark_at_its_datasets_depth_despite_a_hot_pixel():
    values = np.full((64, 64), 400, np.uint16)
    values[0, 0] = 65535
    Image.fromarray(values).save("a.png")
    assert np.median(decode("a.png", Decoder(10**6, bits=12))) == round(400 / 4095 * 255)


def test_floats_from_zero_to_one():
    tifffile.imwrite("a.tif", (GREY / 255).astype(np.float32))
    assert close(decode("a.tif"), GREY, 0)


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((16, 16, 5), {"photometric": "minisblack", "planarconfig": "contig"}),
        ((16, 16, 4), {"photometric": "rgb", "extrasamples": [0]}),
        ((6, 16, 16), {"photometric": "minisblack"}),
    ],
)
def test_extra_bands_are_refused(shape, settings):
    tifffile.imwrite("scene.tif", np.zeros(shape, np.uint8), **settings)
    with pytest.raises(UnsuitableImageError, match=r"made of \d bands"):
        decode("scene.tif")


@pytest.mark.parametrize("side", [1100, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    Path("huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"not pixels"))
    with pytest.raises(UnsuitableImageError, match="--max-pixels"):
        decode("huge.png")


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.6])
def test_a_cut_file_is_damaged(name, kept):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)).save(name)
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(DamagedImageError):
        decode(name)


@pytest.mark.parametrize("suffix", [".avif", ".heic"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_phones_formats_are_decoded_upright(suffix, orientation):
    import pillow_heif

    upright = np.zeros((32, 48, 3), np.uint8)
    upright[:16, :24] = (220, 30, 30)
    stored, exif, path = Image.fromarray(STORED[orientation](upright).copy()), Image.Exif(), Path(f"a{suffix}")
    exif[ExifTags.Base.Orientation] = orientation
    if suffix == ".heic":
        pillow_heif.from_bytes("RGB", stored.size, stored.tobytes()).save(path, exif=exif.tobytes(), quality=95)
    else:
        stored.save(path, exif=exif, quality=95)
    decoder = Decoder(10**6)
    assert decoder.measure(path, path.read_bytes())[1:3] == (48, 32)
    assert np.abs(np.asarray(decoder(path), int) - upright).mean() < 4
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(DamagedImageError):
        decoder(path)
