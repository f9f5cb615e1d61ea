#pragma once

#include "backend/cpu/epilogue.h"

namespace kiln::cpu {

/// The epilogue of a product of bytes. The usual steps, up to the rounding to bytes, are one pass over the sums.
class Rescaler {
 public:
  Rescaler(const Simd& simd, const Destination& destination, const Ints& row_axes, int64_t column_axis);

  /// As `Epilogue::write`, for adjacent i32 sums, which it may overwrite.
  void write(Patch sums, int64_t row, int64_t rows, int64_t column, int64_t columns, Workspace& workspace,
             int64_t row_step) const;

 private:
  const Simd* simd_;
  std::optional<Rescaling> first_steps_;
  std::optional<Epilogue> rest_;
};

}  // namespace kiln::cpu
