#include "runtime/plugins.h"

#include <string>
#include <utility>

#include "core/files.h"
#include "plugin/provider.h"

namespace kiln::runtime {
namespace {

bool is_compiled_in(const PluginUse& use, const Device& device) { return !use.source.empty() && !device.is_host(); }

int gpu_number(const Device& device) {
  const std::string id = device.id();
  return device.is_host() ? -1 : std::stoi(id.substr(id.find(':') + 1));
}

size_t bytes_held_by(const Strided& tensor) { return byte_count(tensor.dtype, tensor.shape); }

Tensor own_copy(const Tensor& tensor) {
  Tensor copy(tensor.dtype(), tensor.shape(), Blob::copy_of(tensor.bytes().view()));
  release_pages(tensor.bytes());
  return copy;
}

std::shared_ptr<const PluginUse> detached(PluginUse use, const Plugins& given, const Device& device) {
  for (PluginAttribute& attribute : use.attributes) attribute.value = own_copy(attribute.value);
  use.reals = own_copy(use.reals);
  if (!is_compiled_in(use, device)) use.definition = plugin::resolve(given, use);
  return std::make_shared<const PluginUse>(std::move(use));
}

std::unique_ptr<const plugin::Instance> instance_of(const std::shared_ptr<const PluginUse>& use, const Origin& origin,
                                                    size_t input_count, const Device& device, Queue& queue) {
  ensure(use->definition != nullptr, "a plugin has gone while its plan was loading");
  const kiln_plugin& abi = use->definition->abi;
  if (use->in_stage && !device.is_host() && (abi.run_cuda == nullptr || (abi.flags & KILN_PLUGIN_NO_CAPTURE) != 0)) {
    fail("{}: the plan has plugin \"{}\" in its CUDA graph, but the one that is loaded cannot run there; build again",
         describe(origin), use->title());
  }
  std::unique_ptr<const plugin::Instance> instance;
  queue.call([&](void* /*stream*/) {
    const int gpu = abi.run_cuda != nullptr ? gpu_number(device) : -1;
    instance = std::make_unique<const plugin::Instance>(use, origin, input_count, gpu);
  });
  return instance;
}

class PluginKernel final : public Kernel {
 public:
  PluginKernel(const Group& group, const plugin::Instance* instance, Device& device)
      : group_(group), use_(*plugin_of(group.op)), instance_(instance), device_(device) {}

  size_t scratch_bytes(const Bindings& sizes) const override { return use_.scratch_bytes.evaluate(sizes); }

  std::unique_ptr<Launch> bind(const Arguments& arguments) const override {
    plugin::Operands operands{arguments.inputs, arguments.earlier, arguments.scratch, scratch_bytes(arguments.sizes)};
    operands.outputs.insert(operands.outputs.begin(), arguments.output);
    const auto work = [instance = instance_, operands = std::move(operands)](void* stream) mutable {
      if (instance != nullptr) instance->run(operands, stream);
    };
    const std::string what = strf("{}: plugin \"{}\"", describe(group_.origin), use_.title());
    std::unique_ptr<Launch> launch = device_.launch_of(work, what);
    if (!launch) fail("{} cannot run on {}", what, device_.description());
    return launch;
  }

 private:
  const Group& group_;
  const PluginUse& use_;
  const plugin::Instance* instance_;
  Device& device_;
};

}  // namespace

void expect_plugins(const Graph& graph, const Plugins& given, const Device& device) {
  std::map<std::string, std::string> missing;
  for (const Node* node : plugin_nodes(graph)) {
    const PluginUse& use = *plugin_of(node->op);
    if (is_compiled_in(use, device) || plugin::resolve(given, use)) continue;
    std::string line = strf("\"{}\" (version {}) for {}", use.title(), use.version, describe(node->origin));
    if (!use.source.empty()) line += ", whose CUDA source needs it only on a CPU";
    if (const Provider* provider = provider_of(use)) line += "; " + provider->how_to_get();
    missing.try_emplace(use.title(), line);
  }
  if (missing.empty()) return;
  fail("it needs {} not loaded:\n  {}\n  hint: give the library with --plugin, or register the plugin before loading",
       missing.size() == 1 ? "a plugin that is" : strf("{} plugins that are", missing.size()),
       join(missing, "\n  ", [](const auto& entry) { return entry.second; }));
}

LoadedPlugins::LoadedPlugins(StagedSchedule& schedule, const Plugins& given, Device& device, Queue& queue) {
  for (size_t number = 0; number < schedule.groups.size(); ++number) {
    Group& group = schedule.groups[number];
    auto* op = std::get_if<Plugin>(&group.op);
    if (op == nullptr) continue;
    op->use = detached(*op->use, given, device);
    if (is_compiled_in(*op->use, device)) continue;
    groups_[number] = instance_of(op->use, group.origin, group.operands.size(), device, queue);
  }
  for (auto& [use, origin, constants] : schedule.plugin_calls) {
    use = detached(*use, given, device);
    StandingPlugin& call = calls_.emplace_back(instance_of(use, origin, constants.size(), device, queue));
    for (const std::optional<Tensor>& constant : std::exchange(constants, {})) {
      call.constants.push_back(constant ? placed(*constant, call.instance->on_gpu(), device, queue) : Strided());
    }
  }
}

const plugin::Instance* LoadedPlugins::of_group(size_t group) const {
  const auto found = groups_.find(group);
  return found != groups_.end() ? found->second.get() : nullptr;
}

Strided LoadedPlugins::placed(const Tensor& constant, bool on_gpu, Device& device, Queue& queue) {
  const Blob& bytes = constant.bytes();
  std::byte* memory = constants_.emplace_back(on_gpu ? device.allocate(bytes.size) : allocate_host(bytes.size)).get();
  if (on_gpu) {
    queue.copy(memory, bytes.data.get(), bytes.size);
    queue.wait();
  } else {
    bytes.view().copy(reinterpret_cast<char*>(memory), bytes.size);
  }
  release_pages(bytes);
  if (on_gpu || device.is_host()) device_bytes_ += bytes.size;
  return {memory, constant.dtype(), constant.shape()};
}

std::unique_ptr<Kernel> plugin_kernel(const Group& group, const plugin::Instance* instance, Device& device) {
  return std::make_unique<PluginKernel>(group, instance, device);
}

std::byte* PluginCaller::staging(size_t slot, size_t bytes) {
  if (slot >= staging_.size()) staging_.resize(slot + 1);
  Held& held = staging_[slot];
  if (held.memory == nullptr || held.bytes < bytes) held = {allocate_host(size_class(bytes)), size_class(bytes)};
  return held.memory.get();
}

std::vector<Memory> PluginCaller::call(const StandingPlugin& plugin, plugin::Operands& operands) {
  const bool crosses = !device_.is_host() && !plugin.instance->on_gpu();
  const size_t scratch_slot = operands.outputs.size();
  for (size_t i = 0; crosses && i < operands.inputs.size(); ++i) {
    if (plugin.constants[i].data != nullptr) continue;
    Strided& input = operands.inputs[i];
    const size_t bytes = bytes_held_by(input);
    const void* on_device = std::exchange(input.data, staging(scratch_slot + 1 + i, bytes));
    queue_.copy(input.data, on_device, bytes);
  }
  if (crosses) queue_.wait();

  std::vector<Memory> held(scratch_slot + 1);
  operands.allocate = [&](size_t slot, size_t bytes) -> void* {
    return crosses ? staging(slot, bytes) : (held[slot] = pool_.take(bytes)).get();
  };
  for (size_t i = 0; i < operands.outputs.size(); ++i) {
    Strided& output = operands.outputs[i];
    if (!plugin::depends_on_data(output)) output.data = operands.allocate(i, bytes_held_by(output));
  }
  if (operands.scratch_bytes > 0) {
    operands.scratch = static_cast<std::byte*>(operands.allocate(scratch_slot, operands.scratch_bytes));
  }
  queue_.call([&](void* stream) { plugin.instance->run(operands, stream); });
  operands.allocate = nullptr;

  held.pop_back();
  for (size_t i = 0; crosses && i < held.size(); ++i) {
    const size_t bytes = bytes_held_by(operands.outputs[i]);
    held[i] = pool_.take(bytes);
    queue_.copy(held[i].get(), operands.outputs[i].data, bytes);
  }
  return held;
}

}  // namespace kiln::runtime
