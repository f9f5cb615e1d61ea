// The words in which the table of kernel cases is written.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/schedule.h"

namespace kiln::testing {

/// What a tensor is filled with.
struct Values {
  enum class Kind : uint8_t {
    uniform,
    /// Zeros, ties, extremes, NaN and infinities, then uniform values. These two together give every pair.
    edges,
    other_edges,
    /// Uniform, but -infinity in every third element and, in every other row, in the first two thirds.
    masked,
    /// Uniform, with a few NaNs and infinities.
    spoilt,
    /// Whole numbers, so that there are ties.
    whole,
    /// Along a last axis of 4: two least coordinates and then two greatest, all whole, up to a quarter of the range
    /// apart.
    boxes,
  };
  Kind kind = Kind::uniform;
  double least = -1, greatest = 1;
};

/// A tensor and where it lies in its buffer. Unless told otherwise it is dense, and stored as the precision says.
class Array {
 public:
  Array() = default;
  Array(std::initializer_list<Dim> sizes) : shape(sizes) {}
  explicit Array(Shape sizes) : shape(std::move(sizes)) {}

  /// The axes from outermost to innermost.
  Array ordered(Ints axes) const;
  Array channels_last() const;
  /// Its last two axes change places in memory.
  Array transposed() const;
  /// The buffer has more elements along the axis, which nothing may touch.
  Array inside(int axis, int64_t before, int64_t after) const;
  /// Every `step`th element along the axis: backwards if it is negative, and always the same if it is 0.
  Array stepping(int axis, int64_t step) const;
  Array of(DType type) const;
  Array constant() const;
  Array holding(Values::Kind kind, double least = -8, double greatest = 8) const;
  Array between(double least, double greatest) const { return holding(Values::Kind::uniform, least, greatest); }

  /// The type that an expression knows it by.
  DType computed() const { return computed_as(dtype.value_or(DType::f32)); }
  View view(int buffer, Precision precision) const;

  struct Axis {
    int axis = 0;
    int64_t before = 0, after = 0, step = 1;
  };
  Shape shape;
  Ints order;
  bool last = false;
  std::vector<Axis> irregular;
  std::optional<DType> dtype;
  bool is_constant = false;
  Values values;
};

inline Array nhwc(Shape shape) { return Array(std::move(shape)).channels_last(); }

/// A group, written as its operator and then the steps of its epilogue.
class Case {
 public:
  Case(std::string title, Op main, std::vector<Array> arrays);

  Case& then(Fn fn);
  Case& then(Fn fn, double number);
  /// An extra without a shape has the output's. Sizes of 1 broadcast.
  Case& then(Fn fn, Array extra);
  Case& cast(DType dtype);
  /// The value so far where `condition` holds, else `other`.
  Case& where(const Array& condition, Array other);
  /// A constant for each channel of a window operator, or else for each column.
  Array per_channel() const;
  Case& bias() { return then(Fn::add, per_channel()); }
  Case& relu() { return then(Fn::max, 0); }
  /// Adds a tensor that is laid out as the output is so far.
  Case& residual();
  /// Adds (bytes - zero_point) * scale.
  Case& then_add_bytes(Array bytes, double zero_point, double scale);
  /// The output's layout and type; its shape is not needed.
  Case& into(Array layout);
  /// The values of the symbols. Candidates are chosen for the first, and run at all.
  Case& at(std::vector<Bindings> all);

  bool is_product() const;
  /// Those that make a difference to it.
  std::vector<Precision> precisions() const;
  /// Input i lies in buffer i, and the output in the next.
  Group group(Precision precision) const;

  std::string name;
  Op op;
  std::vector<Array> inputs;  ///< Operands, then extras.
  std::vector<Bindings> sizes{{}};

 private:
  int add_extra(Array extra);
  DType dtype_so_far() const { return epilogue_.steps().at(value_).dtype; }

  size_t operand_count_;
  Array output_;
  Expr epilogue_;
  int value_ = 0;
};

using Cases = std::vector<Case>;

/// The one table, in five parts.
const Cases& all_cases();
void add_product_cases(Cases& table);
void add_byte_cases(Cases& table);
void add_reduction_cases(Cases& table);
void add_elementwise_cases(Cases& table);
void add_order_cases(Cases& table);
const Case& case_named(std::string_view name);

/// The same size, stride, padding and dilation along each of `rank` axes.
Window window(int rank, int64_t size, int64_t stride, int64_t padding, int64_t dilation = 1);

}  // namespace kiln::testing
