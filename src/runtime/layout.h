// All that follows from a set of sizes for one stage: which kernels run, and where their tensors lie.
#pragma once

#include <vector>

#include "runtime/arena.h"
#include "runtime/engine_state.h"

namespace kiln::runtime {

class Layout {
 public:
  struct Step {
    const Group* group = nullptr;
    const LoadedKernel* kernel = nullptr;
  };

  Layout(const LoadedPlan& plan, const Stage& stage, Bindings sizes);

  const Bindings& sizes() const { return sizes_; }
  /// The groups that have anything to write.
  const std::vector<Step>& steps() const { return steps_; }
  const ArenaPlan& arena() const { return arena_; }
  /// The most that any one kernel takes for its own use.
  size_t scratch_bytes() const { return scratch_bytes_; }
  size_t bytes_of(int buffer) const { return bytes_[buffer - stage_.first_buffer]; }

  /// For each step. `ports` holds the addresses of the stage's inputs, then those of its outputs.
  std::vector<Arguments> arguments(std::byte* arena, const std::vector<std::byte*>& ports) const;

 private:
  const LoadedPlan& plan_;
  const Stage& stage_;
  Bindings sizes_;
  std::vector<Step> steps_;
  std::vector<size_t> bytes_;
  size_t scratch_bytes_ = 0;
  ArenaPlan arena_;  ///< Of each buffer, then of each step's scratch.
};

}  // namespace kiln::runtime
