// Writes the part of a kernel that varies: constants, addressing and the epilogue. The rest is a file in kernels/.
// A size that is known becomes a literal, and an open one a field of the kernel's parameters.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <utility>

#include "backend/cuda/codegen/axes.h"
#include "backend/cuda/codegen/recipe.h"

namespace kiln::cuda {

/// A view as `matrix.cuh` sees it.
struct Matrix {
  View view;
  size_t pointer = 0;  ///< Its place in `Group::views`.
  Ints rows, columns;
  int64_t longest_run = 8;
};

/// A view and its place in `Group::views`.
struct Operand {
  View view;
  size_t pointer = 0;
};

/// `link` is the chain itself or one of its earlier groups. `number` counts its inputs, and then its output.
Operand operand_of(const Group& chain, const Group& link, size_t number);

/// What follows a main operator.
struct Finish {
  static Finish of(const Group& chain, const Group& link);

  DType result = DType::f32;
  Expr expr;
  std::vector<Operand> extras;
  Operand output;
  std::optional<size_t> held;  ///< An extra that is not read from memory: the kernel sets `CellExtras::held()`.
};

class KernelWriter {
 public:
  /// A general kernel indexes in 64 bits where it may have to. Any other uses 32, behind guards.
  enum class Scope : uint8_t { general, guarded };
  KernelWriter(const Group& group, Scope scope);

  void line(const std::string& text);
  /// `constexpr int name = value;` for each.
  void constants(std::initializer_list<std::pair<const char*, int64_t>> values);
  /// `Index name(p)`
  void size(std::string_view name, const Dim& value);
  /// `Index name(p, i)`
  void sizes(std::string_view name, const Shape& values);
  /// `constexpr int name(i)`
  void table(std::string_view name, const Ints& values);
  /// `double name()`
  void real(std::string_view name, double value);
  /// `T* name(p)`
  void pointer(std::string_view name, size_t number, DType dtype);
  /// `Index name(p, i)`: the offset of row-major position i along these axes.
  void offset(std::string_view name, const View& view, const Ints& axes);
  /// `Index name(p, at)`: the sum of `at[axis] * strides[axis]`.
  void weighted_sum(std::string_view name, const Shape& strides);
  /// `locate(p, row, column, at)`: the output's index along each axis.
  void coordinates(const Ints& rows, const Ints& columns);
  /// A struct for `matrix.cuh`. `members` may add to it.
  void matrix(std::string_view name, const Matrix& matrix, const std::function<void()>& members = {});
  /// A window over operand 0: `size`, `stride`, `dilation`, `before`, `extent`, `pitch` and `output_extent` of each
  /// spatial axis, and `source`, `images`, `image_pitch` and `channel_pitch`.
  void window(const Window& window);
  void window(const Window& window, const Operand& operand, const Shape& output);
  /// All that `epilogue.cuh` needs, for an output whose axes split like this.
  void epilogue(const Ints& rows, const Ints& columns, int64_t longest_run = 8);
  void epilogue(const Finish& finish, const Ints& rows, const Ints& columns, int64_t longest_run = 8);
  /// A struct with what `members` writes.
  void scope(std::string_view name, const std::function<void()>& members);

  /// For arithmetic on sizes that may pass 32 bits although no offset does.
  void widen_index() { recipe_.wide_index = true; }
  /// The next of `p.map`.
  void tensor_map(std::function<TensorMap(const Arguments&)> encode);
  void guard(const Dim& value, const Dim& limit);
  /// `file` is the template in kernels/, less its extension. `resident` blocks should fit on a multiprocessor.
  Recipe finish(std::string_view file, const Dim& blocks, int64_t threads, int64_t resident = 1);
  /// Such a kernel indexes in 64 bits.
  Recipe finish_in_phases(std::string_view file, int64_t threads, std::function<Phases(const Bindings&)> phases);

 private:
  std::string text_of(const Dim& value);
  std::string position_in(const std::string& counter, const Dim& inner, const Dim& size, bool outermost);

  const Group& group_;
  Recipe recipe_;
  std::string body_;
};

/// The type's name in device code.
std::string device_type(DType dtype);
/// Exact, even for NaN and the infinities.
std::string real_literal(double value, DType dtype);
/// An input of an expression: an element of a `Pack`, or without an index a variable.
struct InputCode {
  std::string name, index;
};
/// Statements that return the value of `expr`, given the code for each of its inputs. A float that is rounded to a byte
/// at the end comes as `Unrounded`.
std::string expression_code(const Expr& expr, const std::vector<InputCode>& inputs);

}  // namespace kiln::cuda
