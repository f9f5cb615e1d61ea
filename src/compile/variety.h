// Whether the samples of one input are worth calibrating on.
#pragma once

#include <set>

#include "core/tensor.h"

namespace kiln {

/// Its memory does not grow with the number of samples.
class Variety {
 public:
  static constexpr size_t enough_rows = 16;

  void add(const Tensor& batch);

  bool is_empty() const { return rows_.empty(); }
  /// Along the first axis, counted up to `enough_rows`.
  size_t different_rows() const { return rows_.size(); }
  /// Each row was one value or one flat colour; or, if a row is a single element, all were the same.
  bool is_constant() const { return all_flat_ && (has_long_rows_ || rows_.size() == 1); }
  bool has_nan() const { return has_nan_; }
  bool has_finite_value() const { return has_finite_value_; }

 private:
  std::set<size_t> rows_;  ///< Their hashes.
  bool all_flat_ = true;
  bool has_long_rows_ = false;
  bool has_nan_ = false;
  bool has_finite_value_ = false;
};

}  // namespace kiln
