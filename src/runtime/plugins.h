// An engine's plugins: those among its kernels, and those that the host calls between two stages.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "optimize/stages.h"
#include "plugin/instance.h"
#include "runtime/pool.h"
#include "runtime/weights.h"

namespace kiln::runtime {

/// Fails with all that the graph needs on this device, and that are neither `given` nor registered.
void expect_plugins(const Graph& graph, const Plugins& given, const Device& device);

/// A plugin that runs between two stages.
struct StandingPlugin {
  std::unique_ptr<const plugin::Instance> instance;
  std::vector<Strided> constants;  ///< For each input; where the plugin runs.
};

class LoadedPlugins {
 public:
  /// It gives the schedule's nodes their definitions, and attributes that do not lie in the plan's file.
  LoadedPlugins(StagedSchedule& schedule, const Plugins& given, Device& device, Queue& queue);

  /// Null for a kernel that the device has compiled from source.
  const plugin::Instance* of_group(size_t group) const;
  const StandingPlugin& of_call(size_t call) const { return calls_[call]; }
  size_t device_bytes() const { return device_bytes_; }

 private:
  Strided placed(const Tensor& constant, bool on_gpu, Device& device, Queue& queue);

  std::vector<Memory> constants_;
  size_t device_bytes_ = 0;
  std::map<size_t, std::unique_ptr<const plugin::Instance>> groups_;
  std::vector<StandingPlugin> calls_;
};

/// Runs a Plugin group by its instance, which must outlive it. Without one it does nothing.
std::unique_ptr<Kernel> plugin_kernel(const Group& group, const plugin::Instance* instance, Device& device);

/// Calls standing plugins for one context.
class PluginCaller {
 public:
  PluginCaller(Device& device, Queue& queue, BlockPool& pool) : device_(device), queue_(queue), pool_(pool) {}

  /// `operands` lacks the outputs' memory, which this returns. Its inputs that are no constants are on the device.
  std::vector<Memory> call(const StandingPlugin& plugin, plugin::Operands& operands);

 private:
  std::byte* staging(size_t slot, size_t bytes);

  Device& device_;
  Queue& queue_;
  BlockPool& pool_;
  std::vector<Held> staging_;  ///< Host memory, for a plugin on the CPU in an engine on a GPU.
};

}  // namespace kiln::runtime
