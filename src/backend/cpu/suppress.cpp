// Each box is compared with those that its row has kept, a batch of them at a time.
#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cpu/kernels.h"

namespace kiln::cpu {
namespace {

using Corners = std::array<float, 4>;

/// To pass the threshold, another box must cover that share of each side of this one. So it reaches the corners that
/// are moved inwards by that much, less a margin for rounding.
Corners core_of(const Corners& box, float threshold) {
  const float share = threshold > 0 ? 0.99F * threshold : 0;
  const float down = share * (box[2] - box[0]);
  const float across = share * (box[3] - box[1]);
  return {box[0] + down, box[1] + across, box[2] - down, box[3] - across};
}

/// Loops of a fixed length and without branches, which the compiler turns into vectors.
struct BoxBatch {
  static constexpr int size = 32;

  /// NaN overlaps nothing.
  void clear() {
    for (auto& line : corners) line.fill(NAN);
  }

  /// A cheap test that few pass. `core` comes from `core_of`.
  bool reaches(const Corners& core) const {
    int any = 0;
    for (int i = 0; i < size; ++i) {
      any |= int{corners[0][i] <= core[2]} & int{corners[1][i] <= core[3]} & int{core[0] <= corners[2][i]} &
             int{core[1] <= corners[3][i]};
    }
    return any != 0;
  }

  bool overlaps(const Corners& box, float threshold) const {
    const auto shared_side = [&](int axis, int i) {
      const float low = corners[axis][i];
      const float high = corners[axis + 2][i];
      const float own_low = box[axis];
      const float own_high = box[axis + 2];
      return (high < own_high ? high : own_high) - (low > own_low ? low : own_low);
    };
    const float own_area = (box[2] - box[0]) * (box[3] - box[1]);
    int any = 0;
    for (int i = 0; i < size; ++i) {
      const float height = shared_side(0, i);
      const float shared = height * shared_side(1, i);
      const float area = (corners[2][i] - corners[0][i]) * (corners[3][i] - corners[1][i]);
      any |= int{height > 0} & int{shared > 0} & int{shared / (own_area + area - shared) > threshold};
    }
    return any != 0;
  }

  std::array<std::array<float, size>, 4> corners;
};

struct Suppression {
  void run(int64_t row, Workspace& workspace) const {
    const int64_t image = row / order.shape[1];
    const int64_t count = order.shape[2];
    const auto* numbers =
        static_cast<const int64_t*>(order.data) + image * order.strides[0] + row % order.shape[1] * order.strides[1];
    const float greatest_ratio = *static_cast<const float*>(threshold.data);
    const int64_t most = *static_cast<const int64_t*>(limit.data);
    auto* batches = workspace.get<BoxBatch>(Workspace::Use::table, divide_up(count, BoxBatch::size));
    auto* flags = workspace.get<uint8_t>(Workspace::Use::results, count);
    std::fill_n(flags, count, 0);
    for (int64_t k = 0, kept = 0; k < count && kept < most; ++k) {
      const int64_t number = numbers[k * order.strides[2]];
      if (number < 0 || number >= boxes.shape[1]) continue;
      const float* from = static_cast<const float*>(boxes.data) + image * boxes.strides[0] + number * boxes.strides[1];
      const int64_t step = boxes.strides[2];
      const Corners box{from[0], from[step], from[2 * step], from[3 * step]};
      const auto suppresses = [&, core = core_of(box, greatest_ratio)](const BoxBatch& batch) {
        return batch.reaches(core) && batch.overlaps(box, greatest_ratio);
      };
      if (std::any_of(batches, batches + divide_up(kept, BoxBatch::size), suppresses)) continue;
      BoxBatch& batch = batches[kept / BoxBatch::size];
      if (kept % BoxBatch::size == 0) batch.clear();
      for (int i = 0; i < 4; ++i) batch.corners[i][kept % BoxBatch::size] = box[i];
      flags[k] = 1;
      ++kept;
    }
    epilogue.write({flags, DType::boolean}, row, 1, 0, count, workspace);
  }

  Strided boxes, order, threshold, limit;
  Epilogue epilogue;
};

}  // namespace

void plan_suppress(const Problem& problem, Passes& passes) {
  const std::vector<Strided>& in = problem.operands;
  const Suppression suppression{stored_in(DType::f32, in[0], passes), in[1], stored_in(DType::f32, in[2], passes),
                                in[3], Epilogue(passes.simd(), problem.destination, {0, 1}, {2})};
  passes.add_ranges(suppression.epilogue.rows(), BoxBatch::size * in[1].shape[2],
                    [suppression](int64_t first, int64_t end, Workspace& workspace) {
                      for (int64_t row = first; row < end; ++row) suppression.run(row, workspace);
                    });
}

}  // namespace kiln::cpu
