#include "runtime/interpreter.h"

#include <algorithm>
#include <bit>
#include <random>
#include <utility>

#include "graph/symbols.h"
#include "runtime/budget.h"

namespace kiln::runtime {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers are read and counted by their low bytes");

/// Of an axis of a stacked result that no iteration has shown.
constexpr int64_t unshown = -1;

Bindings every_symbol(const LoadedPlan& plan) {
  Bindings sizes;
  for (const auto& dim : plan.dims) sizes[dim.first] = 0;
  for (const auto& measured : plan.schedule.measured) sizes[measured.first] = 0;
  if (plan.schedule.slicing) sizes[plan.schedule.slicing->symbol] = 0;
  return sizes;
}

/// Points to memory that somebody else owns.
Memory borrowed(std::byte* address) { return {Memory(), address}; }

}  // namespace

Interpreter::Interpreter(const LoadedPlan& plan, Queue& queue, PlaceOutput place_output)
    : plan_(plan),
      schedule_(plan.schedule),
      queue_(queue),
      place_output_(std::move(place_output)),
      sizes_(every_symbol(plan)),
      pool_(*plan.device, queue),
      stages_(plan, queue, sizes_),
      plugins_(*plan.device, queue, pool_),
      contents_(schedule_.variables.size()) {}

void Interpreter::run(const Bindings& input_sizes, const std::vector<std::byte*>& inputs, Profiler* profiler) {
  if (schedule_.exchange && queue_.capturing()) {
    fail(
        "{} needs the host in the middle of a run, which a CUDA graph cannot hold; enqueue on a stream that is not "
        "capturing",
        describe(*schedule_.exchange));
  }
  profiler_ = profiler;
  pool_.start_run();
  for (const auto& [name, size] : input_sizes) sizes_.at(name) = size;
  if (plan_.memory_limit > 0 && schedule_.is_plain()) {
    if (!fitted_ || fitted_->first != input_sizes) fitted_ = {input_sizes, slice_within_limit(plan_, input_sizes)};
    if (schedule_.slicing) return run_in_slices(inputs, fitted_->second);
  }
  for (size_t i = 0; i < inputs.size(); ++i) hold(schedule_.main.parameters[i], borrowed(inputs[i]));
  try {
    follow(schedule_.main);
  } catch (...) {
    for (Content& content : contents_) content.memory = nullptr;
    throw;
  }
}

MemoryUse Interpreter::memory(const Bindings& input_sizes) const {
  if (!schedule_.is_plain()) return {.arena = stages_.arena_bytes() + pool_.bytes_held(), .live_peak = live_peak_};
  Bindings sizes = input_sizes;
  const int64_t slice = plan_.memory_limit > 0 ? slice_within_limit(plan_, sizes) : 0;
  if (schedule_.slicing) sizes[schedule_.slicing->symbol] = slice;
  const Layout layout(plan_, schedule_.stages[0], sizes);
  return {.arena = layout.arena().bytes,
          .live_peak = layout.arena().live_peak,
          .scratch = layout.scratch_bytes(),
          .slice = schedule_.slicing && slice < schedule_.slicing->batch.evaluate(sizes) ? slice : 0};
}

void Interpreter::run_in_slices(const std::vector<std::byte*>& inputs, int64_t slice) {
  const Stage& stage = schedule_.stages[0];
  const int64_t batch = schedule_.slicing->batch.evaluate(sizes_);
  std::vector<std::byte*> wholes = inputs;
  std::vector<size_t> sample_bytes;  // 0 for an input that all samples share.
  for (const std::vector<Port>* ports : {&schedule_.inputs, &schedule_.outputs}) {
    for (const Port& port : *ports) {
      const size_t bytes = product(port.type.shape).evaluate(sizes_) * size_of(port.type.dtype);
      const bool has_samples = port.type.rank() > 0 && port.type.shape[0] == schedule_.slicing->batch;
      sample_bytes.push_back(has_samples && batch > 0 ? bytes / batch : 0);
      if (ports == &schedule_.outputs) wholes.push_back(place_output_(wholes.size() - inputs.size(), bytes));
    }
  }
  for (int64_t first = 0; first < batch; first += slice) {
    const int64_t count = sizes_.at(schedule_.slicing->symbol) = std::min(slice, batch - first);
    std::vector<Memory> detours(wholes.size());  // For slices that lack the alignment that kernels count on.
    ports_.clear();
    for (size_t i = 0; i < wholes.size(); ++i) {
      std::byte* start = wholes[i] + first * sample_bytes[i];
      if (first * sample_bytes[i] % 16 != 0) detours[i] = pool_.take(count * sample_bytes[i]);
      if (detours[i] && i < stage.inputs.size()) queue_.copy(detours[i].get(), start, count * sample_bytes[i]);
      ports_.push_back(detours[i] ? detours[i].get() : start);
    }
    stages_.run(0, stages_.layout_of(0), ports_, profiler_);
    for (size_t i = stage.inputs.size(); i < wholes.size(); ++i) {
      if (detours[i]) queue_.copy(wholes[i] + first * sample_bytes[i], detours[i].get(), count * sample_bytes[i]);
    }
  }
}

void Interpreter::expect_within_limit(size_t arena) const {
  const size_t needed = plan_.weights->bytes() + size_class(arena) + pool_.bytes_in_use();
  if (needed <= plan_.memory_limit) return;
  fail_machine("this run needs at least {}, but the memory limit is {}; raise that, or use smaller inputs",
               describe_bytes(needed), describe_bytes(plan_.memory_limit));
}

void Interpreter::follow(const Routine& routine) {
  for (const Instruction& instruction : routine.instructions) {
    std::visit([this](const auto& each) { perform(each); }, instruction);
  }
}

void Interpreter::hold(int variable, Memory memory) {
  Content& content = contents_[variable];
  content.memory = std::move(memory);
  content.shape.clear();
  for (const Dim& size : schedule_.variables[variable].type.shape) content.shape.push_back(size.evaluate(sizes_));
}

void Interpreter::bind(const Dim& symbol, int64_t size) {
  const std::string name = *symbol.symbol_name();
  const auto& [bounds, origin] = schedule_.measured.at(name);
  if (size < bounds.least || size > bounds.greatest) {
    fail("{}: the data gives it a size of {}, but that must be from {} to {}; check the inputs", describe(origin), size,
         bounds.least, bounds.greatest);
  }
  sizes_.at(name) = size;
}

void Interpreter::perform(const RunStage& instruction) {
  const Stage& stage = schedule_.stages[instruction.stage];
  const std::shared_ptr<const Layout> layout = stages_.layout_of(instruction.stage);
  ports_.clear();
  for (const Stage::Link& input : stage.inputs) ports_.push_back(contents_[input.variable].memory.get());
  for (const auto& [buffer, variable] : stage.outputs) {
    const int output = schedule_.variables[variable].output;
    const size_t bytes = layout->bytes_of(buffer);
    hold(variable, output >= 0 ? borrowed(place_output_(output, bytes)) : pool_.take(bytes));
    ports_.push_back(contents_[variable].memory.get());
  }
  if (plan_.memory_limit > 0 && !schedule_.is_plain()) expect_within_limit(layout->arena().bytes);
  if (stages_.run(instruction.stage, layout, ports_, profiler_)) {
    live_peak_ = std::max(live_peak_, layout->arena().live_peak + pool_.bytes_in_use());
  }
}

void Interpreter::perform(const DrawSeed& instruction) {
  // The low half counts the draws, and the high half is this context's own. Operators with a fixed seed drop it.
  if (seeds_drawn_ == 0) seeds_drawn_ = uint64_t{std::random_device()()} << 32;
  const uint64_t seed = ++seeds_drawn_;
  hold(instruction.variable, pool_.take(sizeof seed));
  queue_.copy(contents_[instruction.variable].memory.get(), &seed, sizeof seed);
}

void Interpreter::perform(const TestChecks& instruction) {
  for (const Check& check : instruction.holder->checks) {
    if (check.holds(sizes_)) continue;
    const auto explain = [&](const auto& symbol) {
      const auto measured = schedule_.measured.find(symbol.first);
      const int64_t size = sizes_.at(symbol.first);
      if (measured == schedule_.measured.end()) return strf("{} = {}", symbol.first, size);
      return strf("the size {} that the data gives {}", size, describe(measured->second.origin));
    };
    fail("{}", check.complaint(sizes_, join(symbols_used_by(check), " and ", explain)));
  }
}

void Interpreter::perform(const Receive& instruction) {
  const Shape& declared = schedule_.variables[instruction.variable].type.shape;
  Ints& shape = contents_[instruction.variable].shape;
  for (const int64_t axis : instruction.measured) bind(declared[axis], std::max<int64_t>(shape[axis], 0));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t size = declared[axis].evaluate(sizes_);
    if (shape[axis] == unshown) shape[axis] = size;
    if (shape[axis] != size) {
      fail("{} came out with a size of {} on axis {}, where the model needs {}; check the inputs", instruction.what,
           shape[axis], axis, size);
    }
  }
}

void Interpreter::perform(const ReadBack& instruction) {
  size_t total = 0;
  for (const ReadBack::Reading& reading : instruction.readings) total += reading.symbols.size();
  numbers_.assign(total, 0);
  int64_t* next = numbers_.data();
  for (const ReadBack::Reading& reading : instruction.readings) {
    const size_t bytes = reading.symbols.size() * size_of(schedule_.variables[reading.variable].storage.dtype);
    if (bytes > 0) queue_.copy(next, contents_[reading.variable].memory.get(), bytes);
    next += reading.symbols.size();
  }
  queue_.wait();
  next = numbers_.data();
  for (const ReadBack::Reading& reading : instruction.readings) {
    for (const Dim& symbol : reading.symbols) bind(symbol, *next++);
  }
}

void Interpreter::perform(const Branch& instruction) {
  const bool holds = instruction.condition.evaluate(sizes_) != 0;
  const Routine& body = schedule_.bodies[holds ? instruction.then : instruction.otherwise];
  for (size_t i = 0; i < instruction.arguments.size(); ++i) {
    if (body.parameters[i] >= 0) contents_[body.parameters[i]] = contents_[instruction.arguments[i]];
  }
  follow(body);
  for (const auto& [index, variable] : instruction.results) contents_[variable] = contents_[body.results[index]];
  for (const int result : body.results) contents_[result].memory = nullptr;
}

/// Unlike a copy from the host, a fill does not wait, and only one byte in 256 iterations needs a second.
void Interpreter::count(Memory& counter, int64_t iteration) {
  int64_t shown = iteration - 1;
  if (counter.use_count() != 2) {  // The pool and we. A body may also have passed it on as a result.
    counter = pool_.take(sizeof iteration);
    queue_.fill(counter.get(), 0, sizeof iteration);
    shown = 0;
  }
  for (std::byte* place = counter.get(); iteration != shown; iteration >>= 8, shown >>= 8) {
    queue_.fill(place++, static_cast<uint8_t>(iteration), 1);
  }
}

size_t Interpreter::bytes_in(int variable) const {
  return byte_count(schedule_.variables[variable].storage.dtype, contents_[variable].shape);
}

void Interpreter::push(Pile& pile, int variable, int64_t expected) {
  const size_t more = bytes_in(variable);
  if (pile.memory == nullptr || (more > 0 && !pool_.extend(pile.memory, pile.bytes, more))) {
    const size_t room = element_count({expected, static_cast<int64_t>(more)});
    Memory larger = pool_.take(pile.bytes + more, std::max(room, 2 * pile.bytes));
    if (pile.bytes > 0) queue_.copy(larger.get(), pile.memory.get(), pile.bytes);
    pile.memory = std::move(larger);
  }
  if (more > 0) queue_.copy(pile.memory.get() + pile.bytes, contents_[variable].memory.get(), more);
  pile.bytes += more;
}

void Interpreter::perform(const Append& instruction) {
  Pile pile{contents_[instruction.parts[0]].memory, bytes_in(instruction.parts[0])};
  for (size_t i = 1; i < instruction.parts.size(); ++i) push(pile, instruction.parts[i]);
  hold(instruction.variable, std::move(pile.memory));
}

void Interpreter::stack(Pile& pile, int variable, int64_t iteration, int64_t expected, const Origin& origin) {
  const Ints& shape = contents_[variable].shape;
  if (iteration == 0) pile.each = shape;
  if (shape != pile.each) {
    fail("{}: all iterations must give a stacked result one shape, but the first gave [{}] and iteration {} gave [{}]",
         describe(origin), join(pile.each, ", "), iteration, join(shape, ", "));
  }
  push(pile, variable, expected);
}

void Interpreter::perform(const Repeat& instruction) {
  const Routine& body = schedule_.bodies[instruction.body];
  const int64_t limit = instruction.limit.evaluate(sizes_);
  const int64_t expected = body.condition == 1 ? limit : 1;
  std::vector<Content> carried;
  for (size_t i = 0; i < instruction.carried; ++i) carried.push_back(contents_[instruction.arguments[i]]);
  std::map<size_t, Pile> piles;
  for (const Handover& result : instruction.results) {
    if (result.index >= instruction.carried) piles.try_emplace(result.index);
  }

  Memory counter;
  int64_t done = 0;
  for (bool going = instruction.condition.evaluate(sizes_) != 0; going && done < limit; ++done) {
    if (body.parameters[0] >= 0) {
      count(counter, done);
      hold(body.parameters[0], counter);
    }
    for (size_t i = 0; i < instruction.arguments.size(); ++i) {
      const int parameter = body.parameters[i + 1];
      if (i < carried.size()) {
        std::swap(contents_[parameter], carried[i]);
      } else if (parameter >= 0) {
        contents_[parameter] = contents_[instruction.arguments[i]];
      }
    }
    follow(body);
    going = body.condition.evaluate(sizes_) != 0;
    for (size_t i = 0; i < carried.size(); ++i) carried[i] = contents_[body.results[i]];
    for (auto& [index, pile] : piles) stack(pile, body.results[index], done, expected, instruction.origin);
    for (const int result : body.results) contents_[result].memory = nullptr;
  }

  for (const auto& [index, variable] : instruction.results) {
    Content& content = contents_[variable];
    if (index < carried.size()) {
      content = carried[index];
      continue;
    }
    content = {piles.at(index).memory, piles.at(index).each};
    if (done == 0) content = {pool_.take(0), Ints(schedule_.variables[variable].type.rank() - 1, unshown)};
    content.shape.insert(content.shape.begin(), done);
  }
}

void Interpreter::perform(const CallPlugin& instruction) {
  const StagedSchedule::PluginCall& call = schedule_.plugin_calls[instruction.call];
  const StandingPlugin& plugin = plan_.plugins->of_call(instruction.call);
  plugin::Operands operands = plugin::Operands::for_outputs_of(*call.use, sizes_);
  operands.inputs = plugin.constants;
  for (size_t i = 0; i < operands.inputs.size(); ++i) {
    const int variable = instruction.arguments[i];
    if (variable < 0) continue;
    const Content& content = contents_[variable];
    operands.inputs[i] = {content.memory.get(), schedule_.variables[variable].type.dtype, content.shape};
  }
  std::vector<Memory> outputs;
  const auto work = [&] { outputs = plugins_.call(plugin, operands); };
  if (profiler_ != nullptr) {
    const double seconds = queue_.seconds_for(work);
    const Type first{operands.outputs[0].dtype, to_shape(operands.outputs[0].shape)};
    profiler_->add(&call, {call.origin, std::string(Plugin::name), call.use->title(), first, seconds});
  } else {
    work();
  }
  live_peak_ = std::max(live_peak_, pool_.bytes_in_use());
  for (const auto& [index, variable] : instruction.results) {
    contents_[variable] = {outputs[index], operands.outputs[index].shape};
  }
}

void Interpreter::perform(const Release& instruction) {
  for (const int variable : instruction.variables) contents_[variable].memory = nullptr;
}

}  // namespace kiln::runtime
