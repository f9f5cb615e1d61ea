#include "runtime/varying_context.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace kiln::runtime {
namespace {

/// Each has an arena of its own.
constexpr size_t most_idle_contexts = 8;

size_t dense_bytes(const Port& port, const Ints& shape) { return byte_count(port.type.dtype, shape); }

}  // namespace

VaryingContext::VaryingContext(std::shared_ptr<const Engine> engine, const Variants& variants)
    : engine_(std::move(engine)),
      variants_(variants),
      inputs_(engine_->inputs().size()),
      outputs_(variants.outputs().size()),
      queue_(engine_->device().make_queue()),
      first_(variants.first()->engine) {}

void VaryingContext::set_input(size_t input, DType dtype, const void* data, size_t bytes) {
  const Ints shape = first_.input_shape(input);
  const Port& port = engine_->inputs()[input];
  if (dtype != port.type.dtype || bytes != dense_bytes(port, shape) || (data == nullptr && bytes > 0)) {
    first_.set_input(input, dtype, data, bytes);  // It says what is wrong.
    fail_internal("a wrong input was taken");
  }
  wait();
  GivenInput& given = inputs_[input];
  if (given.own == nullptr || given.capacity < bytes) {
    bind_input(input, nullptr, 0);
    given.own = nullptr;
    given.own = engine_->device().allocate(std::max<size_t>(bytes, 1));
    given.capacity = bytes;
  }
  queue_->use_stream(std::nullopt);
  if (bytes > 0) queue_->copy(given.own.get(), data, bytes);
  queue_->wait();
  bind_input(input, given.own.get(), bytes);
}

/// The first context always runs first, so the others find the input where it has put it.
std::span<const std::byte> VaryingContext::set_images(size_t input, std::span<const image::Pixels> images,
                                                      const image::Preprocessing& how) {
  wait();
  const std::span<const std::byte> memory = first_.set_images(input, images, how);
  inputs_[input].data = memory.data();
  inputs_[input].bytes = memory.size();
  return memory;
}

void VaryingContext::bind_input(size_t input, const void* data, size_t bytes) {
  first_.bind_input(input, data, bytes);
  inputs_[input].data = data;
  inputs_[input].bytes = bytes;
}

void VaryingContext::bind_output(size_t output, void* data, size_t bytes) {
  output_port(output);
  // The caller takes its memory back, so the last run's value must not be read there.
  if (!path_.empty() && data != outputs_[output].data) path_.back()->bind_output(output, nullptr, 0);
  outputs_[output] = {data, bytes};
}

void VaryingContext::enqueue(std::optional<void*> stream) {
  queue_->use_stream(stream);
  if (queue_->capturing()) {
    fail(
        "an input's value decides this model's ranks or axes, which a CUDA graph cannot hold; enqueue on a stream that "
        "is not capturing, or build with --set");
  }
  check_set_inputs();
  wait();  // Each context has a queue of its own, and this run must follow the last.
  path_.clear();
  std::vector<Context*> path{&first_};
  for (std::shared_ptr<const Variant> variant = variants_.first(); variant->asks;) {
    path.back()->enqueue(stream);
    variant = variants_.next(*variant, path.back()->output(0));
    path.push_back(&visit(variant));
  }
  size_t place = 0;
  visited_.remove_if([&](const Visited& each) {
    ++place;
    return place >= path.size() && (each.variant.expired() || place >= path.size() + most_idle_contexts);
  });
  pass_outputs(*path.back());
  path.back()->observe(observer_);
  path.back()->enqueue(stream);
  path_ = std::move(path);
}

void VaryingContext::wait() {
  if (!path_.empty()) path_.back()->wait();
}

/// By the host's clock, since the host takes part in every run.
double VaryingContext::seconds_per_run(int runs) {
  if (path_.empty()) enqueue(std::nullopt);
  wait();
  const auto start = std::chrono::steady_clock::now();
  for (int run = 0; run < runs; ++run) enqueue(std::nullopt);
  wait();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / runs;
}

std::vector<LayerProfile> VaryingContext::profile() {
  enqueue(std::nullopt);
  wait();
  std::vector<LayerProfile> layers;
  for (Context* context : path_) {
    for (LayerProfile& layer : context->profile()) layers.push_back(std::move(layer));
  }
  return layers;
}

/// Until there has been a run, only the first question counts.
MemoryUse VaryingContext::memory() {
  MemoryUse total{engine_->weight_bytes()};
  for (Context* context : path_.empty() ? std::vector{&first_} : path_) {
    const MemoryUse use = context->memory();
    total.arena += use.arena;
    total.live_peak = std::max(total.live_peak, use.live_peak);
    total.ports += use.ports;
  }
  for (const GivenInput& given : inputs_) total.ports += given.was_set() ? given.bytes : 0;
  return total;
}

const Port& VaryingContext::output_port(size_t output) const {
  if (output >= outputs_.size()) fail("there is no output {}: the network has {}", output, outputs_.size());
  return variants_.outputs()[output];
}

Context& VaryingContext::with_value(size_t output) const {
  const Port& port = output_port(output);
  if (path_.empty()) fail("output \"{}\" has neither a value nor a shape yet; run the network first", port.name);
  return *path_.back();
}

/// Bound memory may be larger than its shape needs, but what was set may not.
void VaryingContext::check_set_inputs() const {
  for (size_t input = 0; input < inputs_.size(); ++input) {
    if (!inputs_[input].was_set()) continue;
    const Port& port = engine_->inputs()[input];
    const Ints shape = first_.input_shape(input);
    if (inputs_[input].bytes == dense_bytes(port, shape)) continue;
    fail("input \"{}\" is {}, so {} bytes are expected, but {} were received; set it again after its shape", port.name,
         Type{port.type.dtype, to_shape(shape)}.text(), dense_bytes(port, shape), inputs_[input].bytes);
  }
}

/// The variant's context, with the inputs in place.
Context& VaryingContext::visit(const std::shared_ptr<const Variant>& variant) {
  const auto known = std::ranges::find(visited_, variant, [](const Visited& each) { return each.variant.lock(); });
  if (known != visited_.end()) {
    visited_.splice(visited_.begin(), visited_, known);
  } else {
    visited_.push_front({variant, std::make_unique<Context>(variant->engine)});
  }
  Context& context = *visited_.front().context;
  for (size_t input = 0; input < inputs_.size(); ++input) {
    const Ints shape = first_.input_shape(input);
    context.set_shape(input, shape);
    context.bind_input(input, inputs_[input].data, dense_bytes(engine_->inputs()[input], shape));
  }
  return context;
}

/// The caller cannot know which variant will run, so its memory may be larger even than a fixed shape needs.
void VaryingContext::pass_outputs(Context& context) const {
  for (size_t output = 0; output < outputs_.size(); ++output) {
    const Port& port = context.engine().outputs()[output];
    auto [data, bytes] = outputs_[output];
    if (is_static(port.type.shape)) bytes = std::min(bytes, dense_bytes(port, evaluate(port.type.shape)));
    context.bind_output(output, data, bytes);
  }
}

}  // namespace kiln::runtime
