// Kiln's own CUDA kernels, as the device sees them.
#pragma once

#include <memory>
#include <string>

#include "backend/backend.h"

namespace kiln::cuda {

struct Chip {
  int sm = 80;  ///< Compute capability: 86 for 8.6.
  int multiprocessors = 0;
  int shared_bytes = 0;  ///< The most that one block may ask for.

  /// What NVRTC compiles for: "sm_86", "sm_90a".
  std::string architecture() const;
};

/// Every launch of the CUDA back end.
class StreamLaunch : public Launch {
 public:
  /// Queues the work; the stream may be capturing. With `overlap` it may start before the stream's last kernel has
  /// ended (programmatic dependent launch). Within a graph, that kernel must be a launch that `cooperates`.
  virtual void issue(void* stream, bool overlap) = 0;
  virtual bool cooperates() const { return false; }
  virtual bool is_one_kernel() const { return false; }
};

/// Chooses, compiles and loads generated kernels. All but `load` and `first_mismatch` work without a driver; those two
/// need the device's context to be current. Threads may share it.
class GeneratedKernels : public Target {
 public:
  virtual std::unique_ptr<Kernel> load(const KernelChoice& choice, Weights& weights) = 0;
  virtual std::optional<int64_t> first_mismatch(void* stream, const Comparison& comparison) = 0;
};

std::unique_ptr<GeneratedKernels> generated_kernels(const Chip& chip);

}  // namespace kiln::cuda
