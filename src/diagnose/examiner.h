// Watches an engine's run, and measures each kernel's result.
#pragma once

#include <map>
#include <vector>

#include "diagnose/truth.h"
#include "optimize/stages.h"
#include "runtime/observed_step.h"

namespace kiln::diagnose {

class Examiner {
 public:
  /// The schedule is the engine's, with its constants.
  Examiner(const StagedSchedule& schedule, const Truth& truth, bool on_gpu)
      : schedule_(schedule), truth_(truth), on_gpu_(on_gpu) {}

  void see(const runtime::ObservedStep& step);

  /// A kernel that ran many times has its worst reading. A verdict is set only where the layer itself went wrong.
  std::vector<Reading> readings;

 private:
  using Operands = std::map<const View*, Tensor>;

  Operands operands_of(const runtime::ObservedStep& step) const;
  double allowance_for(const Group& group) const;
  void compare_with_truth(const Group& group, const Tensor& got, const Tensor& exact, const Bindings& sizes,
                          Reading& reading) const;

  const StagedSchedule& schedule_;
  const Truth& truth_;
  bool on_gpu_;
  std::map<int, double> buffer_errors_;
  std::map<const Group*, size_t> places_;
};

/// Half the distance from 1 to the next number.
double unit_rounding(DType dtype);

}  // namespace kiln::diagnose
