"""Import this, and later builds compile this kernel into their plans for linear Resize nodes."""

from typing import Any

import kilnrt

SOURCE = """
extern "C" __global__ void resize(const float* x, const void*, const void*, const void*, float* y, long long count,
                                  long long height, long long width, long long new_height, long long new_width) {
  const long long i = blockIdx.x * 256LL + threadIdx.x;
  if (i >= count) return;
  const float row = fmaxf((i / new_width % new_height + 0.5f) * height / new_height - 0.5f, 0);
  const float column = fmaxf((i % new_width + 0.5f) * width / new_width - 0.5f, 0);
  const long long top = row, left = column, right = left + 1 < width, down = top + 1 < height ? width : 0;
  const float* at = x + (i / (new_height * new_width) * height + top) * width + left;
  const float upper = at[0] + (column - left) * (at[right] - at[0]);
  const float lower = at[down] + (column - left) * (at[down + right] - at[down]);
  y[i] = upper + (row - top) * (lower - upper);
}"""


@kilnrt.cuda_plugin("Resize", SOURCE)
def launch(x: Any, _roi: Any, _scales: Any, sizes: Any, *, mode: str) -> kilnrt.plugins.Launch | None:
    if mode != "linear":
        return None
    shape = [*x.shape[:2], *sizes.value[2:]]
    count = shape[0] * shape[1] * shape[2] * shape[3]
    return kilnrt.plugins.Launch(shape, (count + 255) // 256, 256, sizes=[count, *x.shape[2:], *shape[2:]])
