#include "plugin/instance.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "core/error.h"

namespace kiln::plugin {
namespace {

static_assert(static_cast<int>(PluginAttribute::Kind::tensor) == KILN_TENSOR);

kiln_plugin_tensor tensor_across(const Strided& tensor) {
  return {static_cast<kiln_dtype>(tensor.dtype), static_cast<int32_t>(tensor.shape.size()), tensor.shape.data(),
          tensor.data};
}

std::string shape_text(const Ints& shape) {
  return join(shape, ", ", [](int64_t size) { return size == PluginUse::from_data ? "any" : strf("{}", size); });
}

/// One call of a run function.
class Running : public kiln_plugin_call {
 public:
  Running(const PluginUse& use, Operands& operands) : kiln_plugin_call{}, use_(use), operands_(operands) {
    for (const Strided& input : operands.inputs) inputs_.push_back(tensor_across(input));
    for (const int64_t gap : use.gaps) inputs_.insert(inputs_.begin() + gap, {KILN_F32, -1, nullptr, nullptr});
    for (const Strided& output : operands.outputs) outputs_.push_back(tensor_across(output));
    size = sizeof(kiln_plugin_call);
    inputs = inputs_.data();
    outputs = outputs_.data();
    scratch = operands.scratch;
    scratch_bytes = operands.scratch_bytes;
    allocate = [](kiln_plugin_call* call, size_t output, const int64_t* shape, size_t rank) {
      return static_cast<Running*>(call)->allocated(output, shape, rank);
    };
  }

  /// What went wrong in `allocate` comes first, since the plugin's own error follows from it.
  void perform(const char* (*function)(void*, kiln_plugin_call*)) {
    try {
      call_across(use_, [&] { return function(use_.definition->abi.user, this); });
    } catch (const Failure&) {
      if (!misuse_) throw;
    }
    if (misuse_) std::rethrow_exception(misuse_);
    const auto open = std::ranges::find_if(operands_.outputs, depends_on_data);
    if (open == operands_.outputs.end()) return;
    fail("plugin \"{}\" did not allocate output {}, whose shape depends on data", use_.title(),
         open - operands_.outputs.begin());
  }

 private:
  const kiln_plugin_tensor* allocated(size_t number, const int64_t* sizes, size_t rank) noexcept {
    try {
      if (number >= outputs_.size() || rank > most_axes || (rank > 0 && sizes == nullptr)) {
        fail("plugin \"{}\" asked for output {} with {} axes, but has {} outputs", use_.title(), number, rank,
             outputs_.size());
      }
      Strided& output = operands_.outputs[number];
      const Ints shape(sizes, sizes + rank);
      const auto fits = [](int64_t got, int64_t want) { return got >= 0 && (want < 0 || got == want); };
      if (!std::ranges::equal(shape, output.shape, fits)) {
        fail("plugin \"{}\" gave output {} the shape [{}], but its shape rule said [{}]", use_.title(), number,
             join(shape, ", "), shape_text(output.shape));
      }
      if (depends_on_data(output)) {
        outputs_[number].data = output.data = operands_.allocate(number, byte_count(output.dtype, shape));
        std::ranges::copy(shape, output.shape.begin());
      }
      return &outputs_[number];
    } catch (...) {
      if (!misuse_) misuse_ = std::current_exception();
      return nullptr;
    }
  }

  const PluginUse& use_;
  Operands& operands_;
  std::vector<kiln_plugin_tensor> inputs_, outputs_;
  std::exception_ptr misuse_;
};

}  // namespace

void call_across(const PluginUse& use, const std::function<const char*()>& function) {
  std::string error;
  try {
    const char* text = function();
    if (text == nullptr) return;
    error = text;
  } catch (const std::exception& thrown) {
    error = thrown.what();
  } catch (...) {
    error = "it threw an exception";
  }
  fail("plugin \"{}\" failed: {}", use.title(), error);
}

NodeView::NodeView(const PluginUse& use, const Origin& origin, size_t input_count, size_t output_count)
    : name_(origin.empty() ? use.name : origin[0]->name), values_(use.attributes) {
  for (auto& [name, kind, value] : values_) {
    value = value.aligned();
    attributes_.push_back({name.c_str(), static_cast<kiln_attribute_kind>(kind), static_cast<kiln_dtype>(value.dtype()),
                           value.shape().size(), value.shape().data(), value.bytes().data.get(), value.bytes().size});
  }
  node_ = {sizeof node_, name_.c_str(), use.opset, attributes_.data(), attributes_.size(), input_count, output_count};
}

Operands Operands::for_outputs_of(const PluginUse& use, const Bindings& sizes) {
  Operands operands{.scratch_bytes = static_cast<size_t>(use.scratch_bytes.evaluate(sizes))};
  for (const Type& type : use.outputs) operands.outputs.push_back({nullptr, type.dtype, evaluate(type.shape, sizes)});
  return operands;
}

bool depends_on_data(const Strided& output) { return std::ranges::count(output.shape, PluginUse::from_data) > 0; }

Instance::Instance(std::shared_ptr<const PluginUse> use, Origin origin, size_t input_count, int gpu)
    : use_(std::move(use)),
      origin_(std::move(origin)),
      node_(*use_, origin_, input_count + use_->gaps.size(), use_->outputs.size()),
      gpu_(gpu) {
  const kiln_plugin& abi = use_->definition->abi;
  try {
    if (!on_gpu() && abi.run_cpu == nullptr) {
      fail("plugin \"{}\" has no function for the CPU; give it one, or use a GPU", use_->title());
    }
    if (abi.create != nullptr) call_across(*use_, [&] { return abi.create(abi.user, node_.get(), gpu, &state_); });
  } catch (const Failure& failure) {
    throw failure.within(describe(origin_));
  }
}

Instance::~Instance() {
  const kiln_plugin& abi = use_->definition->abi;
  if (abi.destroy != nullptr) abi.destroy(abi.user, state_);
}

void Instance::run(Operands& operands, void* stream) const {
  Running call(*use_, operands);
  call.node = node_.get();
  call.state = state_;
  call.stream = on_gpu() ? stream : nullptr;
  call.device = gpu_;
  try {
    call.perform(on_gpu() ? use_->definition->abi.run_cuda : use_->definition->abi.run_cpu);
  } catch (const Failure& failure) {
    throw failure.within(describe(origin_));
  }
}

std::vector<Tensor> evaluate(const Node& node, const std::vector<Tensor>& inputs, const Bindings& sizes) {
  auto use = std::make_shared<PluginUse>(*plugin_of(node.op));
  use->definition = resolve({}, *use);
  if (!use->definition) fail("{}: plugin \"{}\" is not loaded", describe(node.origin), use->title());

  Operands operands = Operands::for_outputs_of(*use, sizes);
  std::vector<Tensor> rounded;
  for (const Tensor& input : inputs) {
    const Strided to = rounded.emplace_back(node.inputs[rounded.size()].dtype(), input.shape()).strided();
    copy_elements(input.strided(), to);
    operands.inputs.push_back(to);
  }
  std::vector<Blob> memory(operands.outputs.size());
  operands.allocate = [&](size_t output, size_t bytes) {
    const std::shared_ptr<std::byte> block = allocate_host(bytes);
    memory[output] = {block, bytes};
    return block.get();
  };
  for (size_t i = 0; i < memory.size(); ++i) {
    Strided& output = operands.outputs[i];
    if (!depends_on_data(output)) output.data = operands.allocate(i, byte_count(output.dtype, output.shape));
  }
  const std::shared_ptr<std::byte> scratch = allocate_host(operands.scratch_bytes);
  operands.scratch = scratch.get();
  Instance(use, node.origin, inputs.size(), -1).run(operands, nullptr);

  std::vector<Tensor> outputs;
  for (const Strided& output : operands.outputs)
    outputs.emplace_back(output.dtype, output.shape, memory[outputs.size()]);
  return outputs;
}

}  // namespace kiln::plugin
