#include <algorithm>
#include <cstdint>
#include <utility>

#include "runtime/engine.h"
#include "runtime/layout.h"
#include "runtime/shapes.h"

namespace kiln::runtime {
namespace {

/// Enough for a few shapes, or a few sets of buffers used in turn.
constexpr size_t most_programs = 8;
constexpr size_t most_lent = 3;
constexpr uintptr_t kernel_alignment = 16;

/// Memory that only grows.
struct Held {
  Memory memory;
  size_t bytes = 0;
};

/// An input or an output.
struct Slot {
  const Port* port = nullptr;
  bool is_input = false;
  Held own;
  bool taken = false;      ///< The caller was handed `own`.
  std::vector<Held> lent;  ///< What the caller was handed earlier, oldest first.
  std::byte* bound = nullptr;
  std::optional<size_t> given_bytes;  ///< Of what was set or bound.
  std::optional<Tensor> result;       ///< Of the last run, once it has been asked for.
  Held host;                          ///< Where that result lies if it cannot be read in place.

  /// The kernels count on an alignment that the caller's memory lacks.
  bool staged() const { return reinterpret_cast<uintptr_t>(bound) % kernel_alignment != 0; }
  bool uses_own() const { return bound == nullptr || staged(); }
  std::byte* address() const { return uses_own() ? own.memory.get() : bound; }
  std::string title() const { return strf("{} \"{}\"", is_input ? "input" : "output", port->name); }
};

struct Recording {
  std::shared_ptr<const Layout> layout;
  std::vector<std::byte*> addresses;
  std::unique_ptr<Program> program;
};

size_t bytes_of(DType dtype, const Ints& shape) { return element_count(shape) * size_of(dtype); }

[[noreturn]] void fail_size(const Slot& slot, const Ints& shape, size_t received) {
  const DType dtype = slot.port->type.dtype;
  fail("{} is {}, so {} bytes are expected, but {} were received; check the buffer's shape and type", slot.title(),
       Type{dtype, to_shape(shape)}.text(), bytes_of(dtype, shape), received);
}

}  // namespace

struct Context::State {
  State(std::shared_ptr<const Engine> owner, const LoadedPlan& loaded)
      : engine(std::move(owner)),
        plan(loaded),
        shapes(loaded.schedule.inputs, loaded.dims, loaded.checks),
        queue(loaded.device->make_queue()) {
    for (const Port& port : plan.schedule.inputs) slots.push_back({&port, true});
    for (const Port& port : plan.schedule.outputs) slots.push_back({&port, false});
    addresses.resize(slots.size());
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

  const Layout& current_layout() {
    if (layout == nullptr) {
      Bindings sizes = shapes.solve();
      const auto known =
          std::ranges::find_if(recordings, [&](const auto& each) { return each.layout->sizes() == sizes; });
      layout = known != recordings.end() ? known->layout : std::make_shared<const Layout>(plan, std::move(sizes));
    }
    return *layout;
  }

  /// Work in flight and recorded programs hold the old address, so the one must end and the others go.
  void reserve(Held& held, size_t bytes) {
    if (held.memory != nullptr && held.bytes >= bytes) return;
    if (held.memory != nullptr) {
      queue->wait();
      recordings.clear();
    }
    held = {};  // First, so that old and new need not fit side by side.
    held = {plan.device->allocate(std::max<size_t>(bytes, 1)), bytes};
  }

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
    slot.bound = static_cast<std::byte*>(data);
    slot.given_bytes = data != nullptr ? std::optional(bytes) : std::nullopt;
  }

  void check_buffers(const Layout& sized) const {
    for (const Slot& slot : slots) {
      const size_t needed = sized.bytes_of(slot.port->buffer);
      if (!slot.given_bytes) {
        if (slot.is_input && needed > 0) fail("{} has no data; set or bind it before the run", slot.title());
      } else if (slot.bound != nullptr ? *slot.given_bytes < needed : *slot.given_bytes != needed) {
        fail_size(slot, evaluate(slot.port->type.shape, sized.sizes()), *slot.given_bytes);
      }
      for (const Slot* other = slots.data(); !slot.is_input && slot.bound != nullptr && other != &slot; ++other) {
        if (other->bound != nullptr && slot.bound < other->bound + sized.bytes_of(other->port->buffer) &&
            other->bound < slot.bound + needed) {
          fail("{} overlaps {}; give each output memory of its own", slot.title(), other->title());
        }
      }
    }
  }

  /// The program for the shapes and buffers in use. It allocates only if it has not met them lately.
  Program& prepare() {
    const Layout& sized = current_layout();
    check_buffers(sized);
    last_run = nullptr;
    for (Slot& slot : slots) slot.result.reset();
    reserve(arena, sized.arena().bytes);
    for (size_t i = 0; i < slots.size(); ++i) {
      reclaim(slots[i]);
      if (slots[i].uses_own()) reserve(slots[i].own, sized.bytes_of(slots[i].port->buffer));
      addresses[i] = slots[i].address();
    }
    const auto known = std::ranges::find_if(
        recordings, [&](const Recording& each) { return each.layout == layout && each.addresses == addresses; });
    if (known != recordings.end()) {
      std::rotate(known, known + 1, recordings.end());
    } else {
      record(sized);
    }
    return *recordings.back().program;
  }

  void record(const Layout& sized) {
    std::vector<std::unique_ptr<Launch>> launches;
    for (const Arguments& arguments : sized.arguments(arena.memory.get(), addresses)) {
      launches.push_back(sized.steps()[launches.size()].kernel->kernel->bind(arguments));
    }
    std::unique_ptr<Program> recycled;
    if (recordings.size() == most_programs) {
      recycled = std::move(recordings.front().program);
      recordings.erase(recordings.begin());
    }
    recordings.push_back({layout, addresses, queue->record(std::move(launches), std::move(recycled))});
  }

  void stage(bool inputs) {
    for (const Slot& slot : slots) {
      const size_t bytes = layout->bytes_of(slot.port->buffer);
      if (slot.is_input != inputs || !slot.staged() || bytes == 0) continue;
      queue->copy(inputs ? slot.address() : slot.bound, inputs ? slot.bound : slot.address(), bytes);
    }
  }

  void run(Program& program) {
    stage(true);
    queue->run(program);
    stage(false);
    last_run = layout;
  }

  std::shared_ptr<const Engine> engine;
  const LoadedPlan& plan;
  InputShapes shapes;
  std::unique_ptr<Queue> queue;
  std::vector<Slot> slots;            ///< Inputs, then outputs.
  std::vector<std::byte*> addresses;  ///< Of each slot in the last run.
  Held arena;
  std::shared_ptr<const Layout> layout;    ///< Null until the shapes in use are solved.
  std::shared_ptr<const Layout> last_run;  ///< Null if there are no results.
  std::vector<Recording> recordings;       ///< The one used last is last.
};

Context::Context(std::shared_ptr<const Engine> engine) {
  const LoadedPlan& plan = *engine->state_;
  state_ = std::make_unique<State>(std::move(engine), plan);
}

Context::~Context() {
  try {
    state_->queue->wait();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a device that has failed runs nothing more.
  }
}

const Engine& Context::engine() const { return *state_->engine; }

void Context::set_shape(size_t input, const Ints& shape) {
  state_->input(input);
  if (state_->shapes.set(input, shape)) state_->layout = nullptr;
}

Ints Context::input_shape(size_t input) const {
  state_->input(input);
  return state_->shapes.of_input(input);
}

Ints Context::output_shape(size_t output) const {
  const Shape& shape = state_->output(output).port->type.shape;
  if (is_static(shape)) return evaluate(shape);
  return evaluate(shape, state_->layout != nullptr ? state_->layout->sizes() : state_->shapes.solve());
}

void Context::set_input(size_t input, DType dtype, const void* data, size_t bytes) {
  State& state = *state_;
  Slot& slot = state.input(input);
  const DType expected = slot.port->type.dtype;
  if (dtype != expected || state.layout == nullptr || bytes != state.layout->bytes_of(slot.port->buffer)) {
    const Ints shape = state.shapes.of_input(input);
    if (dtype != expected) {
      fail("{} is {} ({} bytes), but {} was received ({} bytes); convert it to {}", slot.title(),
           Type{expected, to_shape(shape)}.text(), bytes_of(expected, shape), name_of(dtype), bytes, name_of(expected));
    }
    if (bytes != bytes_of(dtype, shape)) fail_size(slot, shape, bytes);
  }
  if (data == nullptr && bytes > 0) fail("{} was given a null pointer", slot.title());
  slot.bound = nullptr;
  slot.given_bytes.reset();
  state.queue->use_stream(std::nullopt);  // The caller's last stream may be gone.
  state.reserve(slot.own, bytes);
  if (bytes > 0) state.queue->copy(slot.own.memory.get(), data, bytes);
  slot.given_bytes = bytes;
}

void Context::bind_input(size_t input, const void* data, size_t bytes) {
  State::bind(state_->input(input), const_cast<void*>(data), bytes);
}

void Context::bind_output(size_t output, void* data, size_t bytes) { State::bind(state_->output(output), data, bytes); }

void Context::enqueue(std::optional<void*> stream) {
  state_->queue->use_stream(stream);
  state_->run(state_->prepare());
}

void Context::wait() { state_->queue->wait(); }

Tensor Context::output(size_t output) {
  State& state = *state_;
  Slot& slot = state.output(output);
  if (slot.result) return *slot.result;
  std::byte* address = state.addresses[&slot - state.slots.data()];
  const bool in_own = address == slot.own.memory.get();
  // Memory that the caller has taken back may be gone.
  if (state.last_run == nullptr || (!in_own && address != slot.bound)) {
    fail("{} has no value; run the network first", slot.title());
  }
  const size_t bytes = state.last_run->bytes_of(slot.port->buffer);
  Memory memory = slot.own.memory;
  if (!in_own || !state.plan.device->is_host()) {
    if (slot.host.memory == nullptr || slot.host.bytes < bytes) slot.host = {allocate_host(bytes), bytes};
    memory = slot.host.memory;
    state.queue->use_stream(std::nullopt);
    if (bytes > 0) state.queue->copy(memory.get(), address, bytes);
  }
  state.queue->wait();
  const Type& type = slot.port->type;
  return slot.result.emplace(type.dtype, evaluate(type.shape, state.last_run->sizes()), Blob{memory, bytes});
}

Blob Context::take_output(size_t output) {
  State& state = *state_;
  Slot& slot = state.output(output);
  if (slot.bound != nullptr) fail("{} is bound to the caller's memory, so there is nothing to hand over", slot.title());
  if (state.last_run == nullptr || state.addresses[&slot - state.slots.data()] != slot.own.memory.get()) {
    fail("{} has no value; run the network first", slot.title());
  }
  slot.taken = true;
  return {slot.own.memory, state.last_run->bytes_of(slot.port->buffer)};
}

double Context::seconds_per_run(int runs) {
  if (runs < 1) fail("cannot time {} runs; ask for at least one", runs);
  state_->queue->use_stream(std::nullopt);
  Program& program = state_->prepare();
  const double seconds = state_->queue->seconds_for([&] {
    for (int run = 0; run < runs; ++run) state_->run(program);
  });
  return seconds / runs;
}

std::vector<LayerProfile> Context::profile() {
  enqueue();
  State& state = *state_;
  return profile_steps(*state.layout, state.layout->arguments(state.arena.memory.get(), state.addresses),
                       *state.plan.device, *state.queue);
}

MemoryUse Context::memory() {
  const Layout& layout = state_->current_layout();
  MemoryUse use{state_->engine->weight_bytes(), layout.arena().bytes, layout.arena().live_peak};
  for (const Slot& slot : state_->slots) {
    if (slot.uses_own()) use.ports += layout.bytes_of(slot.port->buffer);
  }
  return use;
}

}  // namespace kiln::runtime
