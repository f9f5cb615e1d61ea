// Tries kernels for one group at one set of sizes: are they right, and how fast?
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "compile/specimen.h"
#include "compile/spill.h"
#include "runtime/weights.h"

namespace kiln {

/// A kernel, ready to run on a trial's data.
struct Contender {
  std::unique_ptr<Kernel> kernel;
  Arguments arguments;  ///< Its scratch moves when a kernel that needs more enters.
};

class Trial {
 public:
  /// Makes up the data, and runs the general kernel on it. Fails if that disagrees with the reference.
  Trial(const Specimen& specimen, Device& device, Queue& queue);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial();

  /// Null if the kernel cannot run here, or not at these sizes. It lives as long as the trial.
  const Contender* enter(const std::string& name);
  /// Runs it, and says what is wrong, if anything: every element counts, and so does all that it must not write.
  std::optional<std::string> verify(const Contender& contender);
  /// Of the packed weights and the scratch of all that have entered.
  size_t contender_bytes() const { return weights_.bytes() + scratch_bytes_; }

 private:
  /// Of one link.
  struct Result {
    DType dtype = DType::f32;
    int buffer = -1;
    int64_t count = 0;
    int64_t piece = 0;  ///< How many elements are compared at once.
    Memory want, bound, got;
    /// On a host, large `want` and `bound` lie here, and hold one piece at a time.
    std::optional<Spill> spilled_want, spilled_bound;
  };

  /// What links write lies in their `side`, but the group's own output in `output`.
  const Contender* enter(const Group& group, const std::string& name, Memory Result::* side, std::byte* output);
  std::byte* input_memory(int buffer);
  void run(const Contender& contender, std::unique_ptr<Program> program = nullptr);
  void reserve_scratch(size_t bytes);
  void make_inputs();
  void run_general(const Specimen::Link& link);
  void check_general(const Specimen::Link& link, const Result& result);
  void measure_bounds(const Specimen::Link& link, Result& result);
  void set_aside(const Result& result, Memory& memory, std::optional<Spill>& spill, size_t element_size);
  std::optional<std::string> compare(const Specimen::Link& link, const Result& result, int64_t first);
  Tensor read(const Memory& memory, DType dtype, const Ints& places);
  void drain() noexcept;

  const Specimen& specimen_;
  Device& device_;
  Queue& queue_;
  std::vector<Buffer> buffers_;  ///< The inputs in host memory.
  std::vector<Memory> inputs_;   ///< On the device, once a kernel reads them unpacked.
  runtime::WeightStore weights_;
  std::deque<Result> results_;
  double greatest_ = 0;  ///< Of the samples of what links have written.
  Memory scratch_;       ///< All kernels share it.
  size_t scratch_bytes_ = 0;
  std::vector<std::unique_ptr<Contender>> contenders_;
};

}  // namespace kiln
