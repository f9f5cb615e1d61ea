"""Pictures from files, from Pillow or from arrays, as rows of pixels."""

from __future__ import annotations

import functools
import os
import re
import struct
import sys
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ._arrays import Array, View, is_on_gpu, on_host, strided_on_gpu
from ._cuda import Gpu
from ._errors import InputError
from ._options import logger
from ._ports import describe

ChannelOrder = Literal["rgb", "bgr", "nv12"]
# kiln_pixel_format, by order and count of channels.
FORMATS = {("rgb", 3): 0, ("bgr", 3): 1, ("rgb", 4): 2, ("bgr", 4): 3, ("rgb", 1): 4, ("bgr", 1): 4, ("nv12", 1): 6}
GREY, PALETTE = 4, 5
LONGEST_SIDE, MOST_PIXELS = 65535, 2**28
EXIF_ORIENTATION = 0x112
TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
# The warnings with which libjpeg makes up a missing part. The command refuses the same four.
JPEG_LOSSES = re.compile("premature end of|bad Huffman code|instead of RST", re.IGNORECASE)


@dataclass(slots=True)
class Frame:
    memory: Array | View
    fields: tuple[int, int, int, int, int]  # Those of kiln_image, up to its format.
    palette: bytes


def is_picture(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def expect_size(width: int, height: int) -> None:
    if max(width, height) > LONGEST_SIDE or width * height > MOST_PIXELS:
        raise InputError(
            f"the image is {width}x{height}, but may have at most {MOST_PIXELS} pixels, and {LONGEST_SIDE} along a "
            "side; scale it down"
        )


def orientation_of(picture: Any) -> Any:
    try:
        return picture.getexif().get(EXIF_ORIENTATION)
    except (SyntaxError, ValueError, struct.error):  # A viewer would show it as it is stored.
        return None


@functools.cache
def strict_jpeg_decoder() -> Any:
    try:
        from simplejpeg import decode_jpeg
    except ImportError:
        logger.warning("damage inside a JPEG's data will pass unseen; pip install simplejpeg")
        return None
    return decode_jpeg


def expect_whole_jpeg(picture: Any) -> None:
    """Pillow silences libjpeg's warnings. At the smallest scale, a second decoder does little but read the codes."""
    unread = picture.format in ("JPEG", "MPO") and picture.fp and picture.tile
    if unread and (decode := strict_jpeg_decoder()):
        picture.fp.seek(picture.tile[0][2])
        try:
            decode(picture.fp.read(), "CMYK" if picture.mode == "CMYK" else "GRAY", min_height=1, min_width=1)
        except ValueError as error:
            if JPEG_LOSSES.search(str(error)):
                raise


def upright_pixels(picture: Any) -> Array:
    """The same that the command would read from its file."""
    expect_size(*picture.size)
    try:
        expect_whole_jpeg(picture)
        picture.load()
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"cannot read the image: {error}; fetch or save it again") from None
    deep = picture.mode.startswith("I;16")
    if picture.mode in ("I", "F"):  # Pillow would clip these to white.
        raise InputError(f"the image has 32 bits a channel (mode {picture.mode}); scale it to mode L")
    if turn := TURNS.get(orientation_of(picture)):
        picture = picture.transpose(sys.modules["PIL.Image"].Transpose[turn])
    if deep:
        return (np.asarray(picture) >> 8).astype(np.uint8)
    # Pillow warns of a palette's transparency unless it has an alpha to go to.
    return np.asarray(picture if picture.mode in ("L", "RGB") else picture.convert("RGBA"))


def read_pixels(path: str | os.PathLike[str]) -> Array:
    try:
        from PIL import Image
    except ImportError:
        raise InputError("image files are read by Pillow; pip install pillow, or give an array") from None
    try:
        with Image.open(path) as picture:
            return upright_pixels(picture)
    except (InputError, Image.DecompressionBombError) as error:
        raise InputError(f"{os.fsdecode(path)}: {error}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{os.fsdecode(path)}: cannot read it: {error}; give the path of an intact image") from None


def palette_bytes(palette: Any, order: ChannelOrder) -> bytes:
    colours = on_host(palette)
    if colours.dtype != np.uint8 or colours.shape[1:] not in ((3,), (4,)):
        raise InputError(f"a palette is uint8[colours, 3 or 4], not {describe(colours.dtype, colours.shape)}")
    return colours[:, [2, 1, 0, 0] if order == "rgb" else [0, 1, 2, 0]].tobytes()


def lies_in_rows(shape: tuple[int, int, int], strides: tuple[int, ...]) -> bool:
    height, width, channels = shape
    return (
        (channels == 1 or strides[2] == 1)
        and (width == 1 or strides[1] == channels)
        and (height == 1 or width * channels <= abs(strides[0]) < 2**31)
    )


def frame_of(image: Any, order: ChannelOrder, palette: Any, gpu: Gpu | None) -> Frame:
    """Rows are used where they lie, however far apart and in either direction."""
    if order not in ("rgb", "bgr", "nv12"):
        raise InputError(f'the order of channels is "rgb", "bgr" or "nv12", not {order!r}')
    if isinstance(image, str | os.PathLike) or is_picture(image):
        image, order, palette = upright_pixels(image) if is_picture(image) else read_pixels(image), "rgb", None
    memory = strided_on_gpu(image, gpu) if gpu and is_on_gpu(image) else on_host(image)
    assert memory.dtype is not None
    assert memory.shape is not None
    shape: Any = (*memory.shape, 1) if len(memory.shape) == 2 else memory.shape
    if memory.dtype != np.uint8 or len(shape) != 3 or (order, shape[2]) not in FORMATS:
        form = (
            "uint8[height * 3 / 2, width]" if order == "nv12" else "uint8[height, width] with 1, 3 or 4 channels last"
        )
        raise InputError(f"an image is {form}, not {describe(memory.dtype, memory.shape)}")
    height, width, channels = shape
    form_code = FORMATS[order, channels]
    if order == "nv12":
        if height % 3 or width % 2:
            raise InputError(f"NV12 has an even width, and 3 rows for every 2 of the image, not {width} by {height}")
        height = height // 3 * 2
    expect_size(width, height)
    if palette is not None and form_code != GREY:
        raise InputError(f"a palette goes with uint8[height, width], not {describe(memory.dtype, memory.shape)}")

    if memory.strides and not lies_in_rows(shape, memory.strides):
        if isinstance(memory, View):
            raise InputError("the pixels of a row are not next to each other; give a contiguous copy")
        memory = np.ascontiguousarray(memory)
    address = memory.address if isinstance(memory, View) else memory.ctypes.data
    pitch = memory.strides[0] if memory.strides and shape[0] > 1 else width * channels
    if palette is None:
        return Frame(memory, (address, width, height, pitch, form_code), b"")
    return Frame(memory, (address, width, height, pitch, PALETTE), palette_bytes(palette, order))
