#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "graph/symbols.h"
#include "runtime/engine.h"
#include "runtime/image_input.h"
#include "runtime/interpreter.h"
#include "runtime/shapes.h"
#include "runtime/varying_context.h"

namespace kiln::runtime {
namespace {

constexpr size_t most_lent = 3;
constexpr uintptr_t kernel_alignment = 16;

/// An input or an output.
struct Slot {
  const Port* port = nullptr;
  bool is_input = false;
  std::optional<Origin> measured_by;  ///< Of an output whose shape depends on data.
  size_t needed = 0;                  ///< For the shapes in use, unless it is measured.
  std::span<std::byte> written;       ///< By the last run.
  Held own;
  bool taken = false;      ///< The caller was handed `own`.
  std::vector<Held> lent;  ///< What the caller was handed earlier, oldest first.
  std::byte* bound = nullptr;
  std::optional<size_t> given_bytes;  ///< Of what was set or bound.
  std::optional<Tensor> result;       ///< Of the last run, once it has been asked for.
  Held host;                          ///< Where that result lies if it cannot be read in place.
  std::unique_ptr<ImageInput> images;
  Ints image_shape;
  bool from_images = false;

  /// The kernels count on an alignment that the caller's memory lacks.
  bool staged() const { return reinterpret_cast<uintptr_t>(bound) % kernel_alignment != 0; }
  bool uses_own() const { return bound == nullptr || staged(); }
  std::byte* address() const { return uses_own() ? own.memory.get() : bound; }
  std::string title() const { return strf("{} \"{}\"", is_input ? "input" : "output", port->name); }
};

std::string_view pixels_hint(const Slot& slot) {
  const Type& type = slot.port->type;
  const bool likely = slot.is_input && is_floating(type.dtype) && image::holds_images(type);
  return likely ? ", or give pixels to set_image, which preprocesses them" : "";
}

[[noreturn]] void fail_size(const Slot& slot, const Ints& shape, size_t received) {
  const DType dtype = slot.port->type.dtype;
  const bool byte_each = std::cmp_equal(received, element_count(shape));
  fail("{} is {}, so {} bytes are expected, but {} were received; check the buffer's shape and type{}", slot.title(),
       Type{dtype, to_shape(shape)}.text(), byte_count(dtype, shape), received, byte_each ? pixels_hint(slot) : "");
}

}  // namespace

struct Context::State {
  State(std::shared_ptr<const Engine> owner, const LoadedPlan& loaded)
      : engine(std::move(owner)),
        plan(loaded),
        shapes(loaded.schedule.inputs, loaded.dims, loaded.checks),
        queue(loaded.device->make_queue()),
        interpreter(loaded, *queue, [this](size_t number, size_t bytes) { return place(output(number), bytes); }) {
    for (const Port& port : plan.schedule.inputs) slots.push_back({&port, true});
    for (const Port& port : plan.schedule.outputs) {
      Symbols symbols;
      for (const Dim& size : port.type.shape) size.collect_symbols(symbols);
      Slot& slot = slots.emplace_back(Slot{&port, false});
      for (const auto& symbol : symbols) {
        const auto measured = plan.schedule.measured.find(symbol.first);
        if (measured != plan.schedule.measured.end()) slot.measured_by = measured->second.origin;
      }
    }
    addresses.resize(plan.schedule.inputs.size());
  }

  Slot& input(size_t number) {
    const size_t count = plan.schedule.inputs.size();
    if (number >= count) fail("there is no input {}: the network has {}", number, count);
    return slots[number];
  }

  Slot& output(size_t number) {
    const size_t count = plan.schedule.outputs.size();
    if (number >= count) fail("there is no output {}: the network has {}", number, count);
    return slots[plan.schedule.inputs.size() + number];
  }

  const Bindings& current_sizes() {
    if (!sizes) {
      Bindings solved = shapes.solve();
      for (Slot& slot : slots) {
        if (!slot.measured_by) slot.needed = byte_count(slot.port->type.dtype, evaluate(slot.port->type.shape, solved));
      }
      sizes = std::move(solved);
    }
    return *sizes;
  }

  void reserve(Held& held, size_t bytes) { held.reserve(bytes, *plan.device, *queue); }

  /// Leaves the slot with memory that the caller does not hold, or with none.
  void reclaim(Slot& slot) {
    if (!std::exchange(slot.taken, false) || slot.own.memory.use_count() == 1) return;
    slot.lent.push_back(std::exchange(slot.own, {}));
    const auto back = std::ranges::find_if(slot.lent, [](const Held& held) { return held.memory.use_count() == 1; });
    if (back != slot.lent.end()) {
      slot.own = std::move(*back);
      slot.lent.erase(back);
    } else if (slot.lent.size() > most_lent) {
      queue->wait();  // From now on the caller may free it.
      slot.lent.erase(slot.lent.begin());
    }
  }

  static void bind(Slot& slot, void* data, size_t bytes) {
    const Type& type = slot.port->type;
    if (data != nullptr && is_static(type.shape)) {
      size_t expected = size_of(type.dtype);
      for (const Dim& size : type.shape) expected *= size.value();
      if (bytes != expected) fail_size(slot, evaluate(type.shape), bytes);
    }
    slot.from_images = false;
    slot.bound = static_cast<std::byte*>(data);
    slot.given_bytes = data != nullptr ? std::optional(bytes) : std::nullopt;
  }

  void check_buffers() const {
    const auto extent = [](const Slot& slot) { return slot.measured_by ? *slot.given_bytes : slot.needed; };
    for (const Slot& slot : slots) {
      if (!slot.given_bytes) {
        if (slot.is_input && slot.needed > 0) fail("{} has no data; set or bind it before the run", slot.title());
      } else if (slot.bound != nullptr ? *slot.given_bytes < slot.needed : *slot.given_bytes != slot.needed) {
        fail_size(slot, evaluate(slot.port->type.shape, *sizes), *slot.given_bytes);
      }
      for (const Slot* other = slots.data(); !slot.is_input && slot.bound != nullptr && other != &slot; ++other) {
        if (other->bound != nullptr && slot.bound < other->bound + extent(*other) &&
            other->bound < slot.bound + extent(slot)) {
          fail("{} overlaps {}; give each output memory of its own", slot.title(), other->title());
        }
      }
    }
  }

  /// Where the run in hand is to write an output.
  std::byte* place(Slot& slot, size_t bytes) {
    if (slot.bound != nullptr && bytes > *slot.given_bytes) {
      const Type type{slot.port->type.dtype, to_shape(evaluate(slot.port->type.shape, interpreter.sizes()))};
      fail("{} came out as {}, which takes {} bytes, but only {} are bound; bind more, or leave it unbound",
           slot.title(), type.text(), bytes, *slot.given_bytes);
    }
    reclaim(slot);
    if (slot.uses_own()) reserve(slot.own, slot.measured_by ? size_class(bytes) : bytes);
    slot.written = {slot.address(), bytes};
    return slot.address();
  }

  /// It allocates only for shapes and buffers that it has not met lately.
  void run(Profiler* profiler = nullptr) {
    current_sizes();
    check_buffers();
    has_results = ran_these_shapes = false;
    for (Slot& slot : slots) slot.result.reset();
    for (size_t i = 0; i < addresses.size(); ++i) {
      Slot& slot = slots[i];
      if (slot.uses_own()) reserve(slot.own, slot.needed);
      addresses[i] = slot.address();
      if (slot.staged() && slot.needed > 0) queue->copy(slot.address(), slot.bound, slot.needed);
      if (slot.from_images && !plan.device->is_host()) slot.images->write(slot.address());
    }
    interpreter.run(*sizes, addresses, profiler);
    for (const Slot& slot : slots) {
      if (slot.staged() && !slot.written.empty()) queue->copy(slot.bound, slot.written.data(), slot.written.size());
    }
    has_results = ran_these_shapes = true;
  }

  std::shared_ptr<const Engine> engine;
  const LoadedPlan& plan;
  InputShapes shapes;
  std::unique_ptr<Queue> queue;
  Interpreter interpreter;
  std::vector<Slot> slots;            ///< Inputs, then outputs.
  std::vector<std::byte*> addresses;  ///< Of the inputs.
  std::optional<Bindings> sizes;      ///< None until the shapes in use are solved.
  bool has_results = false;
  bool ran_these_shapes = false;
};

Context::Context(std::shared_ptr<const Engine> engine) {
  if (const Variants* variants = engine->variants_.get()) {
    varying_ = std::make_unique<VaryingContext>(std::move(engine), *variants);
    return;
  }
  const LoadedPlan& plan = *engine->state_;
  state_ = std::make_unique<State>(std::move(engine), plan);
}

Context::~Context() {
  try {
    wait();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a device that has failed runs nothing more.
  }
}

const Engine& Context::engine() const {
  if (varying_) return varying_->engine();
  return *state_->engine;
}

void Context::set_shape(size_t input, const Ints& shape) {
  if (varying_) return varying_->set_shape(input, shape);
  state_->input(input);
  if (!state_->shapes.set(input, shape)) return;
  Slot& slot = state_->input(input);
  if (slot.from_images) State::bind(slot, nullptr, 0);  // They were resized for the former shape.
  state_->sizes.reset();
  state_->ran_these_shapes = false;
}

Ints Context::input_shape(size_t input) const {
  if (varying_) return varying_->input_shape(input);
  state_->input(input);
  return state_->shapes.of_input(input);
}

Ints Context::output_shape(size_t output) const {
  if (varying_) return varying_->output_shape(output);
  const Slot& slot = state_->output(output);
  const Shape& shape = slot.port->type.shape;
  if (is_static(shape)) return evaluate(shape);
  if (!slot.measured_by) return evaluate(shape, state_->current_sizes());
  if (!state_->ran_these_shapes) {
    fail(
        "the shape of {} depends on data, through {}; run the network first, and leave the output unbound to have it "
        "allocated",
        slot.title(), describe(*slot.measured_by));
  }
  return evaluate(shape, state_->interpreter.sizes());
}

void Context::set_input(size_t input, DType dtype, const void* data, size_t bytes) {
  if (varying_) return varying_->set_input(input, dtype, data, bytes);
  State& state = *state_;
  Slot& slot = state.input(input);
  const DType expected = slot.port->type.dtype;
  if (dtype != expected || !state.sizes || bytes != slot.needed) {
    const Ints shape = state.shapes.of_input(input);
    if (dtype != expected) {
      fail("{} is {} ({} bytes), but {} was received ({} bytes); convert it to {}{}", slot.title(),
           Type{expected, to_shape(shape)}.text(), byte_count(expected, shape), name_of(dtype), bytes,
           name_of(expected), dtype == DType::u8 ? pixels_hint(slot) : "");
    }
    if (bytes != byte_count(dtype, shape)) fail_size(slot, shape, bytes);
  }
  if (data == nullptr && bytes > 0) fail("{} was given a null pointer", slot.title());
  State::bind(slot, nullptr, 0);
  state.queue->use_stream(std::nullopt);  // The caller's last stream may be gone.
  state.reserve(slot.own, bytes);
  if (bytes > 0) state.queue->copy(slot.own.memory.get(), data, bytes);
  slot.given_bytes = bytes;
}

std::span<const std::byte> Context::set_images(size_t input, std::span<const image::Pixels> images,
                                               const image::Preprocessing& how) {
  if (varying_) return varying_->set_images(input, images, how);
  State& state = *state_;
  Slot& slot = state.input(input);
  const Type& type = slot.port->type;
  const auto titled = [&](const auto& work) {
    try {
      work();
    } catch (const Failure& failure) {
      throw failure.within(slot.title());
    }
  };
  Ints& shape = slot.image_shape;
  titled([&] { shape = image::shape_for(images, type, how, std::move(shape)); });
  set_shape(input, shape);
  State::bind(slot, nullptr, 0);
  const size_t bytes = byte_count(type.dtype, shape);
  state.reserve(slot.own, bytes);
  if (!slot.images) slot.images = std::make_unique<ImageInput>(*state.plan.device, *state.queue);
  titled([&] { slot.images->set(images, how, type, shape); });
  // A GPU does it as part of the run, in order with whatever made the frames on the caller's stream.
  if (state.plan.device->is_host()) slot.images->write(slot.address());
  slot.from_images = true;
  slot.given_bytes = bytes;
  return {slot.address(), bytes};
}

ImageRegion Context::image_region(size_t input, size_t image) const {
  if (varying_) return varying_->image_region(input, image);
  const Slot& slot = state_->input(input);
  if (!slot.from_images) fail("{} holds no images; call set_image first", slot.title());
  return slot.images->region(image);
}

void Context::bind_input(size_t input, const void* data, size_t bytes) {
  if (varying_) return varying_->bind_input(input, data, bytes);
  State::bind(state_->input(input), const_cast<void*>(data), bytes);
}

void Context::bind_output(size_t output, void* data, size_t bytes) {
  if (varying_) return varying_->bind_output(output, data, bytes);
  State::bind(state_->output(output), data, bytes);
}

void Context::enqueue(std::optional<void*> stream) {
  if (varying_) return varying_->enqueue(stream);
  state_->queue->use_stream(stream);
  state_->run();
}

void Context::wait() {
  if (varying_) return varying_->wait();
  state_->queue->wait();
}

Tensor Context::input(size_t input) {
  ensure(!varying_ && state_->input(input).bound == nullptr, "this input cannot be read back");
  Slot& slot = state_->input(input);
  const Memory memory = allocate_host(slot.needed);
  state_->queue->use_stream(std::nullopt);
  if (slot.needed > 0) state_->queue->copy(memory.get(), slot.address(), slot.needed);
  state_->queue->wait();
  return {slot.port->type.dtype, input_shape(input), Blob{memory, slot.needed}};
}

Tensor Context::output(size_t output) {
  if (varying_) return varying_->output(output);
  State& state = *state_;
  Slot& slot = state.output(output);
  if (slot.result) return *slot.result;
  std::byte* address = slot.written.data();
  const bool in_own = address == slot.own.memory.get();
  // Memory that the caller has taken back may be gone.
  if (!state.has_results || (!in_own && address != slot.bound)) {
    fail("{} has no value; run the network first", slot.title());
  }
  const size_t bytes = slot.written.size();
  Memory memory = slot.own.memory;
  if (!in_own || !state.plan.device->is_host()) {
    if (slot.host.memory == nullptr || slot.host.bytes < bytes) slot.host = {allocate_host(bytes), bytes};
    memory = slot.host.memory;
    state.queue->use_stream(std::nullopt);
    if (bytes > 0) state.queue->copy(memory.get(), address, bytes);
  }
  state.queue->wait();
  const Type& type = slot.port->type;
  return slot.result.emplace(type.dtype, evaluate(type.shape, state.interpreter.sizes()), Blob{memory, bytes});
}

Blob Context::take_output(size_t output) {
  if (varying_) return varying_->take_output(output);
  State& state = *state_;
  Slot& slot = state.output(output);
  if (slot.bound != nullptr) fail("{} is bound to the caller's memory, so there is nothing to hand over", slot.title());
  if (!state.has_results || slot.written.data() != slot.own.memory.get()) {
    fail("{} has no value; run the network first", slot.title());
  }
  slot.taken = true;
  return {slot.own.memory, slot.written.size()};
}

void Context::observe(Observer observer) {
  if (varying_) return varying_->observe(std::move(observer));
  state_->interpreter.observe(std::move(observer));
}

double Context::seconds_per_run(int runs) {
  if (runs < 1) fail("cannot time {} runs; ask for at least one", runs);
  if (varying_) return varying_->seconds_per_run(runs);
  state_->queue->use_stream(std::nullopt);
  if (!state_->ran_these_shapes) state_->run();  // Recording is no part of a run's time.
  const double seconds = state_->queue->seconds_for([&] {
    for (int run = 0; run < runs; ++run) state_->run();
  });
  return seconds / runs;
}

std::vector<LayerProfile> Context::profile() {
  if (varying_) return varying_->profile();
  Profiler profiler;
  state_->queue->use_stream(std::nullopt);
  state_->run(&profiler);
  return profiler.layers();
}

MemoryUse Context::memory() {
  if (varying_) return varying_->memory();
  MemoryUse use = state_->interpreter.memory(state_->current_sizes());
  use.weights = state_->engine->weight_bytes();
  for (const Slot& slot : state_->slots) {
    if (slot.uses_own()) use.ports += slot.measured_by ? slot.own.bytes : slot.needed;
    if (slot.images) use.ports += slot.images->bytes();
  }
  return use;
}

}  // namespace kiln::runtime
