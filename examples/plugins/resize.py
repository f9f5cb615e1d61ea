"""Import this, and PyTorch does the linear Resize nodes of later builds, on the engine's own memory and stream."""

from typing import Any

import kilnrt
import torch


@kilnrt.plugin("Resize", arrays="torch", shapes=lambda x, roi, scales, sizes: list(sizes.value))
def resize(x: Any, _roi: Any, _scales: Any, _sizes: Any, *, mode: str, out: Any) -> None:
    assert mode == "linear", "only linear resizing is done here"
    torch.ops.aten.upsample_bilinear2d.out(x, out.shape[2:], False, out=out)
