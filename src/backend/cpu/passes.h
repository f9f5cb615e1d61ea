// A kernel is a function that, given sizes and addresses, lists the parallel loops that do its work.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/epilogue.h"

namespace kiln::cpu {

/// What one core can draw from main memory, roughly.
inline constexpr double memory_bytes_per_cycle = 3.5;

struct Machine {
  const Simd& simd;
  int64_t cache_bytes;
  ThreadPool pool;
};

/// Loops that run one after the other, and the scratch memory through which they pass data.
class Passes : public Launch {
 public:
  /// Handles the items from `first` up to `end`.
  using Range = std::function<void(int64_t first, int64_t end, Workspace& workspace)>;

  Passes(Machine& machine, std::byte* scratch) : machine_(machine), scratch_(scratch) {}

  const Simd& simd() const { return machine_.simd; }
  int64_t threads() const { return machine_.pool.threads(); }
  int64_t cache_bytes() const { return machine_.cache_bytes; }

  /// Dense, with its axes in memory in the given order; by default in their own.
  Strided scratch(DType dtype, const Ints& shape, const Ints& order = {});
  float* scratch_floats(int64_t count) { return static_cast<float*>(scratch(DType::f32, {count}).data); }
  size_t scratch_bytes() const { return used_; }

  void add(int64_t tasks, Task task);
  /// Groups items into tasks that are worth handing over. `weight` is about how many elements an item touches.
  void add_ranges(int64_t items, int64_t weight, Range range);
  void run(Workspace& workspace) const;

 private:
  struct Pass {
    int64_t tasks;
    Task task;
  };

  Machine& machine_;
  std::byte* scratch_;
  size_t used_ = 0;
  std::vector<Pass> passes_;
};

/// A group with its sizes and addresses.
struct Problem {
  const Op& op;
  std::vector<Strided> operands;
  Destination destination;
  const Bindings& sizes;
};

/// Must add the same passes for the same sizes, whatever the addresses, and read no memory itself.
using Planner = std::function<void(const Problem& problem, Passes& passes)>;

/// A candidate for one group, right for all its sizes.
struct Offer {
  std::string name;
  /// Estimated cycles on one core.
  std::function<double(const Bindings& sizes)> cycles;
  std::function<Planner(Weights& weights)> load;
  bool packs_operand_1 = false;
  double error_growth = 1;
  /// The size of its weights, if packing multiplies them.
  int64_t grown_bytes = 0;
  /// Estimated, and only what the group's other offers do without.
  std::function<int64_t(const Bindings& sizes)> scratch_bytes = [](const Bindings&) { return 0; };
};

/// Has the pool run the passes that `pack` adds to fill a constant's packed form.
const float* pack_constant(Machine& machine, Weights& weights, const View& view, const std::string& format,
                           int64_t floats, const std::function<void(const Strided& from, float* to, Passes&)>& pack);

}  // namespace kiln::cpu
