#include "optimize/lowering/layouts.h"

#include <algorithm>
#include <utility>

namespace kiln::lowering {
namespace {

constexpr int64_t fewest_dense_channels = 8;

/// Constants last, then by the number of distinct elements.
std::pair<bool, double> weight_of(const View& view) {
  double count = 1;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] != 0) count *= typical_value(view.shape[axis]);
  }
  return {!view.constant, count};
}

}  // namespace

bool is_product(const Op& op) { return is_one_of<Conv, ConvTranspose, MatMul, Attention>(op); }

bool reads_as_it_lies(const Op& op, size_t operand, const View& view) {
  return is_one_of<Conv>(op) && operand == 0 && provably_at_most(view.shape[1], fewest_dense_channels - 1);
}

std::optional<Order> order_wanted(const Op& op, size_t operand, const View& view) {
  const int last = view.rank() - 1;
  if (is_one_of<Conv, ConvTranspose, Pool>(op)) {
    if (operand > 0 || reads_as_it_lies(op, operand, view) || is_channels_last(view)) return std::nullopt;
    return channels_last(view.rank());
  }
  if (is_one_of<MatMul>(op)) {
    const bool packed = view.constant && has_fixed_elements(view);
    if (packed || is_contiguous(view, last) || (operand == 1 && is_contiguous(view, last - 1))) return std::nullopt;
    return row_major(view.rank());
  }
  if (is_one_of<Attention>(op) && operand < 3 && !is_contiguous(view, last)) return row_major(view.rank());
  if (is_one_of<RoiAlign>(op) && operand == 0 && !is_contiguous(view, 1)) return channels_last(view.rank());
  // The copy brings an input that the caller passes in FP16 to its declared type.
  const auto* bits = std::get_if<BitCast>(&op);
  if (bits != nullptr && size_of(view.dtype) != size_of(bits->dtype)) return order_of(view);
  return std::nullopt;
}

Order order_written(const Op& op, const std::vector<View>& operands, int rank) {
  if (is_one_of<Conv, ConvTranspose, Pool, RoiAlign>(op)) return channels_last(rank);
  if (is_one_of<Attention>(op)) return {0, 2, 1, 3};  // Heads side by side, as the projection that follows reads them.
  if (is_one_of<MatMul, Gather, Scatter, Sort, Suppress>(op) || operands.empty()) return row_major(rank);
  return order_of(*std::ranges::max_element(operands, {}, weight_of));
}

bool suits_output(const Op& op, const View& view) {
  return !is_product(op) || is_contiguous(view, is_one_of<Conv, ConvTranspose>(op) ? 1 : view.rank() - 1);
}

}  // namespace kiln::lowering
