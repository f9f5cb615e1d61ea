// Runs stages, and keeps what they were last recorded as.
#pragma once

#include <memory>
#include <vector>

#include "runtime/layout.h"
#include "runtime/pool.h"
#include "runtime/profiler.h"

namespace kiln::runtime {

class StageRunner {
 public:
  /// Refers to `sizes`, which must hold every symbol for good.
  StageRunner(const LoadedPlan& plan, Queue& queue, const Bindings& sizes);

  /// For the sizes as they are now. It allocates only if the stage has not met them lately.
  std::shared_ptr<const Layout> layout_of(size_t stage) const;
  /// `ports` holds the addresses of the stage's inputs, then those of its outputs. Returns whether it had to record.
  bool run(size_t stage, const std::shared_ptr<const Layout>& layout, const std::vector<std::byte*>& ports,
           Profiler* profiler);
  size_t arena_bytes() const { return arena_.bytes; }

  Observer observer;

 private:
  struct Recording {
    std::shared_ptr<const Layout> layout;
    std::byte* arena = nullptr;
    std::vector<std::byte*> ports;
    std::unique_ptr<Program> program;
  };
  struct History {
    std::vector<const int64_t*> sizes;  ///< Of the stage's symbols.
    std::vector<Recording> recordings;  ///< The one used last is last.
  };

  void run_observed(const Layout& layout, const std::vector<Arguments>& arguments);
  void record(std::vector<Recording>& recordings, Recording next);

  const LoadedPlan& plan_;
  Queue& queue_;
  Held arena_;  ///< No activation outlives its stage, so all stages share it.
  std::vector<History> histories_;
};

}  // namespace kiln::runtime
