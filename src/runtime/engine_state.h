// What an engine holds.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "optimize/stages.h"
#include "runtime/chains.h"
#include "runtime/engine.h"
#include "runtime/weights.h"

namespace kiln::runtime {

class LoadedPlugins;

struct LoadedKernel {
  Tuning::Pick pick;
  std::shared_ptr<const Group> chain;  ///< Null if it runs one group.
  std::shared_ptr<const Kernel> kernel;
  std::vector<Region> constants;  ///< Those that it reads whole.
};

/// Members come after those that they refer to, so they go first.
struct LoadedPlan {
  std::shared_ptr<Device> device;
  StagedSchedule schedule;  ///< Without the constants' elements.
  Graph checks;             ///< Has no nodes, and only the checks that the inputs' shapes decide.
  std::map<std::string, DimRange> dims;
  std::unique_ptr<WeightStore> weights;
  std::shared_ptr<const LoadedPlugins> plugins;    ///< Without them, as in a rehearsal, a Plugin does nothing.
  std::vector<std::byte*> constants;               ///< For each buffer; null unless a kernel reads it unpacked.
  std::vector<std::vector<LoadedKernel>> kernels;  ///< For each group.
  size_t missing_kernels = 0;
  size_t memory_limit = 0;

  /// With all its constants on the device. The kernel is null if it cannot run here.
  LoadedKernel load(size_t group, const Tuning::Pick& pick, const Chains& chains, const Bindings& usual);
  /// Of those that apply, the one tuned nearest to the sizes.
  const LoadedKernel& kernel_for(size_t group, const Bindings& sizes) const;
};

struct Engine::State : LoadedPlan {};

}  // namespace kiln::runtime
