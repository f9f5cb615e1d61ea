// A device that behaves as a GPU does, and computes with the reference.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "backend/backend.h"

namespace kiln::testing {

/// How one of its kernels behaves.
struct SimulatedKernel {
  enum class Flaw : uint8_t {
    none,
    rounds_early,  ///< To FP16, before the epilogue. That is allowed unless the precision is FP32.
    drops_tap,     ///< The last weight of each filter.
    shifts_bias,
    skips_row,
    overruns,
    fills_gaps,
    faults,
    missing,
  };
  std::string name;
  Flaw flaw = Flaw::none;
  double estimate = 0;
  std::function<double(const Bindings&)> seconds = [](const Bindings&) { return 1e-3; };
  std::function<bool(const Bindings&)> applies = [](const Bindings&) { return true; };
  size_t scratch_bytes = 0;
  bool packs = true;
  double seconds_after_others = 0;  ///< What it takes longer when another kernel ran before it.
  size_t weight_bytes = 0;          ///< What it tells the tuner that its packed weights take.
};

/// Work waits in its queue until somebody waits for it, and time is made up. It fails the test if the host touches
/// its memory, or if memory is freed under queued work.
class SimulatedDevice : public Device, public Target {
 public:
  /// Offered for every group, before "general".
  std::vector<SimulatedKernel> kernels;
  /// Offered for every two groups that form a chain. Its flaw is that of the first.
  std::vector<SimulatedKernel> chain_kernels;
  std::string version = "1";
  size_t memory_limit = SIZE_MAX;
  bool capturing = false;
  std::function<void(const Arguments&)> on_record;  ///< Sees each launch.
  std::atomic<int> allocations = 0, recordings = 0, recycled = 0, launches = 0, compilations = 0;

  std::string kind() const override { return "simulated"; }
  std::string architecture() const override { return "any"; }
  std::string revision() const override { return version; }
  bool may_chain(std::span<const Group> groups) const override { return groups.size() == 2 && !chain_kernels.empty(); }
  std::vector<Candidate> candidates(const Group& group, const CandidateOptions& options) const override;
  Code compile(const std::vector<KernelChoice>& choices, const Log& log) override;
  void adopt(const Code& /*code*/) override {}

  Target& target() override { return *this; }
  std::string id() const override { return "simulated"; }
  std::string description() const override { return "simulated device"; }
  bool is_host() const override { return false; }
  Peak peak(Precision /*precision*/) override { return {1e12, 1e11}; }
  Memory allocate(size_t bytes) override;
  std::unique_ptr<Queue> make_queue() override;
  std::unique_ptr<Kernel> load(const KernelChoice& choice, Weights& weights) override;
  /// The CPU's, on the memory behind the device's addresses.
  std::unique_ptr<Preprocessor> make_preprocessor() override;
  std::optional<int64_t> first_mismatch(Queue& queue, const Comparison& comparison) override;

  /// Where the bytes at a device address really are. A host address is returned as it is.
  std::byte* real(const void* address);

 private:
  std::mutex mutex_;
  std::map<uintptr_t, std::vector<std::byte>> blocks_;
  uintptr_t next_address_ = uintptr_t{1} << 60;  ///< No host has such addresses.
  size_t used_ = 0;
};

}  // namespace kiln::testing
