"""Decode an image file of any mode and depth into 8-bit pixels of a given size."""

import hashlib
import io
import warnings
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from mlhw.datasets import limits
from mlhw.datasets.images.file_trees import File
from mlhw.datasets.records import Array
from mlhw.datasets.spelling import shown
from mlhw.errors import InputError

SUFFIXES = frozenset(
    (
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".png",
        ".bmp",
        ".gif",
        ".tif",
        ".tiff",
        ".webp",
        ".avif",
        ".ppm",
        ".pgm",
        ".pbm",
    )
)
UNREAD_SUFFIXES = frozenset(
    (".heic", ".heif", ".jxl", ".jp2", ".svg", ".psd", ".dcm", ".nii", ".exr", ".dng", ".cr2", ".nef", ".arw", ".tga")
)
READ_FORMATS = "JPEG, PNG, BMP, GIF, TIFF, WebP, AVIF or PPM"
# Named, because Pillow would otherwise try formats that start other programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")

# Our own limit applies instead.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Header(NamedTuple):
    size: tuple[int, int]  # width, height
    grey: bool
    deep_peak: float = 0  # the brightest value of an image with more than 8 bits


class Format(NamedTuple):
    shape: tuple[int, int, int]  # channels, height, width
    deep_white: float  # the value that is white in an image with more than 8 bits


def header(file: File) -> Header | None:
    """An image's size and mode, or None if it is unreadable. Only an image of more than 8 bits is decoded."""
    too_large = InputError(
        f"{shown(file.name)} is over the limit for one image, {limits.MAX_IMAGE_PIXELS // 10**6} megapixels or "
        f"{limits.MAX_IMAGE_BYTES // 2**20} MiB. Shrink or remove it."
    )
    if file.n_bytes > limits.MAX_IMAGE_BYTES:
        raise too_large
    try:
        with file.open() as stream, Image.open(stream, formats=FORMATS) as image:
            if image.width * image.height > limits.MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            if image.mode in _DEEP_MODES:
                return Header(image.size, grey=True, deep_peak=float(_deep_values(image).max()))
            return Header(image.size, grey=image.mode in ("1", "L", "LA"))
    except Image.DecompressionBombError:
        raise too_large from None
    except Exception:  # decoders raise errors of many kinds on damaged files
        return None


def decode(file: File, wanted: Format) -> tuple[Array, bytes] | None:
    """The CHW pixels and the file's checksum, or None if it is damaged, which only decoding to the end can show."""
    channels, height, width = wanted.shape
    try:
        with file.open() as stream:
            content = stream.read()
        image: Image.Image = Image.open(io.BytesIO(content), formats=FORMATS)
        side = 2 * max(width, height)
        image.draft(None, (side, side))  # a large JPEG then decodes at a fraction of its size
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        image = _eight_bits(image, wanted.deep_white).convert("L" if channels == 1 else "RGB")
        if image.size != (width, height):
            image = image.resize((width, height), Image.Resampling.BILINEAR)
    except Exception:
        return None
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1), hashlib.sha256(content).digest()


def is_flat(file: File) -> bool:
    """Whether an image is a few areas of one colour each, as a mask is and a photograph is not."""
    if not header(file):
        return False
    try:
        with file.open() as stream, Image.open(stream, formats=FORMATS) as image:
            size = min(image.width, 256), min(image.height, 256)
            pixels = np.atleast_3d(np.asarray(image.resize(size, Image.Resampling.NEAREST)))
    except Exception:
        return False
    return bool(len(np.unique(pixels)) <= 4 or (pixels[:, 1:] == pixels[:, :-1]).all(axis=2).mean() > 0.8)


def _deep_values(image: Image.Image) -> Array:
    return np.nan_to_num(np.asarray(image).astype(np.float32), posinf=0, neginf=0)


def _eight_bits(image: Image.Image, deep_white: float) -> Image.Image:
    if image.mode in _DEEP_MODES:
        # Pillow's own conversion cuts off at 255, which turns a 16-bit picture white.
        values = _deep_values(image)
        white = 1 if image.mode == "F" and values.max() <= 1 else deep_white
        return Image.fromarray(np.rint(np.clip(values * (255 / white), 0, 255)).astype(np.uint8))
    if not image.has_transparency_data:
        return image
    image = image.convert("RGBA")
    pixels = np.asarray(image)
    # Transparent parts become white, unless the drawing itself is.
    drawn_in_white = pixels[..., :3][pixels[..., 3] > 127].min(initial=255) > 230
    return Image.alpha_composite(Image.new("RGBA", image.size, "black" if drawn_in_white else "white"), image)
