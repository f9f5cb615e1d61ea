// How a kernel's results reach the output. A kernel sees the output as a matrix: some axes make its rows, and at most
// one its columns.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backend/cpu/evaluator.h"

namespace kiln::cpu {

/// out = expr(result, extras...)
struct Destination {
  Expr expr;
  std::vector<Strided> extras;
  Strided out;
};

/// Just stores the result.
Destination store_in(const Strided& out);

class Epilogue {
 public:
  /// The axes of the columns must merge into one.
  Epilogue(const Simd& simd, const Destination& destination, const Ints& row_axes, const Ints& column_axes);

  /// With a `row_step` above 1 the rows must lie along one axis.
  void write(Patch result, int64_t row, int64_t rows, int64_t column, int64_t columns, Workspace& workspace,
             int64_t row_step = 1) const;
  int64_t rows() const { return rows_.count(); }

 private:
  Evaluator evaluator_;
  std::vector<Strided> views_;  ///< The output, then the extras.
  Walk rows_, columns_;
};

class Rescaler;

/// An epilogue whose first steps the kernel takes itself, as a `Finish`. A kernel of integers takes none.
class FusedEpilogue {
 public:
  FusedEpilogue(const Simd& simd, const Destination& destination, const Ints& row_axes, int64_t column_axis,
                Words words = Words::floats);

  Finish finish_at(int64_t row, int64_t column) const;
  /// Whether the kernel can store in the output, whose rows are then evenly spaced floats.
  bool in_place() const { return out_.has_value(); }
  /// The output if it can, and else `spare`.
  Patch target(int64_t row, int64_t column, const Patch& spare) const { return out_ ? out_->at(row, column) : spare; }
  /// Takes the remaining steps, if any, on what the kernel has stored in its target.
  void complete(Patch stored, int64_t row, int64_t rows, int64_t column, int64_t columns, Workspace& workspace,
                int64_t row_step = 1) const;

 private:
  Finish finish_;
  std::optional<Patch> out_;
  std::optional<Epilogue> rest_;
  std::shared_ptr<const Rescaler> rescaler_;
};

}  // namespace kiln::cpu
