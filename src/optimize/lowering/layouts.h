// What the fast kernels of each operator ask of memory.
#pragma once

#include <optional>

#include "optimize/lowering/views.h"

namespace kiln::lowering {

/// Conv, ConvTranspose, MatMul or Attention.
bool is_product(const Op& op);

/// A convolution with so few channels that it gathers its input anyway, and so reads it as it lies.
bool reads_as_it_lies(const Op& op, size_t operand, const View& view);

/// The order to copy an operand into, unless it will do as it is.
std::optional<Order> order_wanted(const Op& op, size_t operand, const View& view);

Order order_written(const Op& op, const std::vector<View>& operands, int rank);

/// Whether the operator can write there at full speed.
bool suits_output(const Op& op, const View& view);

}  // namespace kiln::lowering
