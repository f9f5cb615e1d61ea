// A case with its numbers filled in, and the judging of what a kernel makes of them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernels/case.h"

namespace kiln::testing {

/// Not a multiple of 32, since a kernel may count on buffers being aligned only to 16 bytes.
inline constexpr size_t guard_bytes = 4096 + 16;

/// The buffer of one view, in host memory. Every byte outside the view, guards included, is 0xFF: NaN as a float.
struct Storage {
  Storage(const View& view, const Bindings& sizes);

  /// The view within a copy of `bytes` that starts at `base`.
  Strided at(std::byte* base) const;
  Strided strided() { return at(bytes.data()); }

  std::vector<std::byte> bytes;
  Strided layout;
  size_t origin = 0;  ///< Of element 0.
};

/// What a kernel may add to the error of a direct sum.
struct Leeway {
  double error_growth = 1;
  /// It may round the operator's result and the bias to 16 bits, as vendor libraries do on the way to such an output.
  bool rounds_midway = false;
  auto operator<=>(const Leeway&) const = default;
};

class Problem {
 public:
  Problem(const Case& source, const Group& group, Bindings sizes);

  const Bindings& sizes() const { return sizes_; }
  std::vector<Storage>& inputs() { return inputs_; }
  Storage blank_output() const { return {group_.output, sizes_}; }

  /// What is wrong with an output; empty if nothing is. Where the reference is sampled, the first output that passes
  /// stands in for it at all other elements.
  std::string judge(Storage output, const Leeway& leeway = {});

 private:
  struct Tolerance {
    double relative = 0, absolute = 0;
  };

  void choose_positions();
  /// The operator alone, on the absolute values of its operands from number `first` on.
  std::vector<double> magnitudes(size_t first);
  /// How far the operator's result may be off, at each position.
  std::vector<double> operator_errors(const Leeway& leeway);
  Tensor epilogue_of(const Tensor& results) const;
  /// How far the output may be off, at each position, before its own rounding.
  const std::vector<double>& bounds(const Leeway& leeway);
  Tolerance tolerance() const;

  const Group& group_;
  Bindings sizes_;
  Ints shape_;
  std::vector<Storage> inputs_;
  bool rounds_operands_ = false;
  Ints positions_;  ///< Where the reference is known, ascending.
  Tensor results_;  ///< Of the operator there.
  std::vector<Tensor> extras_;
  Tensor want_;
  std::vector<double> magnitudes_;
  std::map<Leeway, std::vector<double>> bounds_;
  Tensor accepted_;
};

}  // namespace kiln::testing
