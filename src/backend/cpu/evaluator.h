#pragma once

#include <span>
#include <vector>

#include "backend/cpu/layout.h"
#include "backend/cpu/thread_pool.h"

namespace kiln::cpu {

/// Evaluates an expression one step at a time, over blocks that stay in the first-level cache.
class Evaluator {
 public:
  Evaluator(const Simd& simd, const Expr& expr);

  /// `out` may be the very same elements as an input.
  void run(std::span<const Patch> inputs, Patch out, int64_t rows, int64_t columns, Workspace& workspace) const;

 private:
  struct Instruction {
    Expr::Step step;
    int operands = 0;
    DType operand_dtype = DType::f32;
    DType lane = DType::f32;  ///< How its result is held.
    Simd::Map vector = nullptr;
    /// The register that takes the result; for a constant, its row in `constants_`.
    int64_t place = 0;
  };
  struct Block;

  /// One function of inputs that need no conversion needs no blocks either. Returns false for anything else.
  bool run_whole(std::span<const Patch> inputs, const Patch& out, int64_t rows, int64_t columns) const;
  Patch load(const Instruction& instruction, Patch input, Patch place, const Block& block) const;
  void compute(const Instruction& instruction, const Patch* values, Patch place, const Block& block) const;
  void narrow(Patch from, DType dtype, Patch to, const Block& block) const;

  const Simd* simd_;
  bool copies_;
  std::vector<Instruction> instructions_;
  int64_t registers_ = 0;
  std::vector<double> constants_;
};

}  // namespace kiln::cpu
