// Every operator as a formula for one element of its result.
#pragma once

#include <cstring>
#include <functional>
#include <optional>
#include <vector>

#include "graph/ops.h"
#include "reference/scalar.h"

namespace kiln::reference {

/// Reads elements of any type at any address. A size of 1 broadcasts.
class Operand {
 public:
  explicit Operand(const Strided& view);

  DType dtype() const { return view_.dtype; }
  const Ints& shape() const { return view_.shape; }
  int64_t size(size_t axis) const { return view_.shape[axis]; }
  int64_t stride(size_t axis) const { return view_.strides[axis]; }

  int64_t offset(const Ints& index) const {
    int64_t total = 0;
    for (size_t axis = 0; axis < view_.shape.size(); ++axis) total += index[axis] * stride(axis);
    return total;
  }
  /// The same with position 0 along `axis`.
  int64_t line(const Ints& index, size_t axis) const { return offset(index) - index[axis] * stride(axis); }

  /// Of a float or a byte.
  double real(int64_t offset) const {
    if (dtype() == DType::f32) return load<float>(offset);
    if (dtype() == DType::u8) return load<uint8_t>(offset);
    if (dtype() == DType::i8) return load<int8_t>(offset);
    return dtype() == DType::f64 ? load<double>(offset) : at(offset).real;
  }
  /// The same bytes as another type of their size.
  Operand as(DType dtype) const { return Operand({view_.data, dtype, view_.shape, view_.strides}); }
  Scalar at(int64_t offset) const;
  Scalar at(const Ints& index) const { return at(offset(index)); }

 private:
  template <class T>
  T load(int64_t offset) const {
    T value;
    std::memcpy(&value, static_cast<const char*>(view_.data) + offset * static_cast<int64_t>(sizeof(T)), sizeof(T));
    return value;
  }

  Strided view_;
};

using Operands = std::vector<Operand>;

struct Formula {
  DType dtype;  ///< Of the result; all floating types are alike here.
  std::function<Scalar(const Ints& index)> at;
};

/// `shape` is that of the result.
Formula formula(const Op& op, const Operands& in, const Ints& shape, const Bindings& sizes);
Formula formula(const Conv& op, const Operands& in, const Bindings& sizes);
Formula formula(const ConvTranspose& op, const Operands& in, const Bindings& sizes);
Formula formula(const Pool& op, const Operands& in, const Bindings& sizes);
Formula formula(const Resize& op, const Operands& in, const Bindings& sizes);
Formula formula(const RoiAlign& op, const Operands& in);
Formula formula(const Scatter& op, const Operands& in);
Formula formula(const Sort& op, const Operands& in);
Formula formula(const Suppress& op, const Operands& in);
Formula formula(const Accumulate& op, const Operands& in);

/// Every element of a Conv or MatMul of floats (in f64) or of bytes, many times faster than by its formula. Nothing for
/// the others.
std::optional<Tensor> whole_product(const Op& op, const std::vector<Strided>& in, const Ints& shape,
                                    const Bindings& sizes);

/// What a max (or a min) of nothing gives.
Scalar extreme(Fn max_or_min, DType dtype);
/// Steps to the next index in row-major order. After the last it gives false, and the index is 0 again.
bool advance(Ints& index, const Ints& shape);
void unravel(int64_t position, const Ints& shape, Ints& index);

/// Every element, or those at the row-major `positions` as a vector, rounded to `dtype`. Each thread calls its own
/// copy of the formula.
Tensor tabulate(const Formula& formula, DType dtype, const Ints& shape, const Ints* positions = nullptr);

}  // namespace kiln::reference
