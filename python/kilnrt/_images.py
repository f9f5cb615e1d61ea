"""Pictures from Pillow or from arrays, as rows of pixels."""

from __future__ import annotations

import sys
from typing import Any, Literal

import numpy as np

from ._arrays import Array, on_host
from ._errors import InputError
from ._ports import describe

ChannelOrder = Literal["rgb", "bgr"]
# kiln_pixel_format, by order and count of channels.
FORMATS = {("rgb", 3): 0, ("bgr", 3): 1, ("rgb", 4): 2, ("bgr", 4): 3, ("rgb", 1): 4, ("bgr", 1): 4}


def is_picture(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def pixels_of(image: Any, order: ChannelOrder) -> tuple[Array, int]:
    """Rows of [width, channels], and their format."""
    if order not in ("rgb", "bgr"):
        raise InputError(f'the order of channels is "rgb" or "bgr", not {order!r}')
    if is_picture(image):
        if image.mode.startswith(("I", "F")):  # Pillow would clip these to white.
            raise InputError(f"the image has more than 8 bits a channel (mode {image.mode}); scale it to mode L")
        image, order = np.asarray(image if image.mode in ("L", "RGB", "RGBA") else image.convert("RGB")), "rgb"
    array = on_host(image)
    rows = array[..., None] if array.ndim == 2 else array
    if rows.dtype != np.uint8 or rows.ndim != 3 or (order, rows.shape[2]) not in FORMATS:
        raise InputError(
            f"an image is uint8[height, width] with 1, 3 or 4 channels last, not {describe(array.dtype, array.shape)}"
        )
    return np.ascontiguousarray(rows), FORMATS[order, rows.shape[2]]
