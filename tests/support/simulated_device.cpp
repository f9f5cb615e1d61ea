#include "support/simulated_device.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "backend/devices.h"
#include "backend/preprocessor.h"
#include "reference/group.h"

namespace kiln::testing {
namespace {

using Flaw = SimulatedKernel::Flaw;

Tensor dense_copy(const Strided& from) {
  Tensor copy(from.dtype, from.shape);
  copy_elements(from, copy.strided());
  return copy;
}

struct ReferenceLaunch : Launch {
  const Group* group = nullptr;
  const SimulatedKernel* behaviour = nullptr;
  Arguments arguments;

  void run(SimulatedDevice& device) const {
    ++device.launches;
    if (group->earlier.empty()) return run_link(device, behaviour->flaw);
    const std::vector<Group> links = group->links();
    ReferenceLaunch first = *this;
    first.group = links.data();
    first.arguments.inputs.assign(arguments.earlier.begin(), arguments.earlier.end() - 1);
    first.arguments.output = arguments.earlier.back();
    Strided& inner = first.arguments.output;
    ensure((inner.data == nullptr) == links[0].transient, "only a transient tensor has no memory");
    const Tensor held(inner.dtype, inner.shape);
    if (inner.data == nullptr) inner.data = held.strided().data;
    first.run_link(device, behaviour->flaw);

    ReferenceLaunch second = *this;
    second.group = &links[1];
    for (size_t i = 0; i < group->input_count(); ++i) {
      if (group->writer_of(group->input(i)) != nullptr) second.arguments.inputs[i].data = inner.data;
    }
    second.run_link(device, Flaw::none);
  }

  void run_link(SimulatedDevice& device, Flaw flaw) const {
    if (flaw == Flaw::faults) fail_machine("an illegal address");
    if (behaviour->scratch_bytes > 0) std::memset(device.real(arguments.scratch), 0x7F, behaviour->scratch_bytes);
    std::vector<Strided> inputs = arguments.inputs;
    for (Strided& input : inputs) {
      if (element_count(input.shape) > 0) input.data = device.real(input.data);
    }
    Strided output = arguments.output;
    output.data = device.real(output.data);

    Tensor changed;
    Group applied = *group;
    if (flaw == Flaw::drops_tap) {
      changed = dense_copy(inputs.at(1));
      const int64_t taps = changed.count() / changed.shape()[0];
      for (int64_t at = taps - 1; at < changed.count(); at += taps) changed.set_real(at, 0);
      inputs[1] = changed.strided();
    } else if (flaw == Flaw::shifts_bias) {
      inputs.at(2).strides[1] = 0;
    } else if (flaw == Flaw::rounds_early) {
      Expr early;
      std::vector<int> steps{early.cast(early.cast(early.input(0, DType::f32), DType::f16), DType::f32)};
      while (steps.size() <= group->extras.size())
        steps.push_back(early.input(static_cast<int>(steps.size()), DType::f32));
      applied.epilogue = early.rooted_at(early.inline_call(group->epilogue, steps));
    }
    const Tensor result = reference::evaluate(applied, inputs, arguments.sizes);

    Strided from = result.strided();
    auto* first = static_cast<std::byte*>(output.data);
    const size_t size = size_of(output.dtype);
    if (flaw == Flaw::skips_row) from.shape[2] = --output.shape[2];
    if (flaw == Flaw::overruns) std::memset(first + result.count() * size, 0, size);
    if (flaw == Flaw::fills_gaps) std::memset(first + output.shape[1] * size, 0, size);
    copy_elements(from, output);
  }
};

/// Packs a constant second operand, as kernels of products do.
class ReferenceKernel : public Kernel {
 public:
  ReferenceKernel(const Group& group, SimulatedKernel behaviour, Weights& weights)
      : group_(group), behaviour_(std::move(behaviour)) {
    if (!behaviour_.packs || !std::holds_alternative<Conv>(group.op) || !group.operands[1].constant) return;
    const View& view = group.operands[1];
    const Ints shape = evaluate(view.shape);
    const auto fill = [&](std::byte* to) {
      copy_elements(weights.host(view), {to, view.dtype, shape, dense_strides(shape)});
    };
    packed_ = weights.packed(view, "dense", element_count(shape) * size_of(view.dtype), fill);
  }

  bool packs(size_t input) const override { return input == 1 && packed_ != nullptr; }
  bool applies(const Bindings& sizes) const override { return behaviour_.applies(sizes); }
  size_t scratch_bytes(const Bindings& /*sizes*/) const override { return behaviour_.scratch_bytes; }
  std::unique_ptr<Launch> bind(const Arguments& arguments) const override {
    ensure(applies(arguments.sizes), "a kernel was bound outside its guard");
    for (size_t i = 0; i <= group_.input_count(); ++i) {
      const bool input = i < group_.input_count();
      const auto address = reinterpret_cast<uintptr_t>(input ? arguments.inputs[i].data : arguments.output.data);
      ensure(address % offset_alignment(input ? group_.input(i) : group_.output) == 0, "an address is not aligned");
    }
    auto launch = std::make_unique<ReferenceLaunch>();
    launch->group = &group_;
    launch->behaviour = &behaviour_;
    launch->arguments = arguments;
    if (packed_ != nullptr) {
      Strided& weights = launch->arguments.inputs[1];
      weights = {const_cast<std::byte*>(packed_), weights.dtype, weights.shape, dense_strides(weights.shape)};
    }
    return launch;
  }

 private:
  const Group& group_;
  SimulatedKernel behaviour_;
  const std::byte* packed_ = nullptr;
};

struct LaunchList : Program {
  std::vector<std::shared_ptr<const ReferenceLaunch>> launches;
};

class DeferredQueue : public Queue {
 public:
  explicit DeferredQueue(SimulatedDevice& device) : device_(device) {}

  std::unique_ptr<Program> record(std::vector<std::unique_ptr<Launch>> launches,
                                  std::unique_ptr<Program> recycled) override {
    ++device_.recordings;
    if (recycled != nullptr) ++device_.recycled;
    auto program = std::make_unique<LaunchList>();
    for (auto& launch : launches) program->launches.emplace_back(static_cast<ReferenceLaunch*>(launch.release()));
    for (const auto& launch : program->launches) {
      if (device_.on_record) device_.on_record(launch->arguments);
    }
    return program;
  }
  bool capturing() const override { return device_.capturing; }
  void use_stream(std::optional<void*> /*stream*/) override {}
  void run(Program& program) override {
    const SimulatedKernel* latest = nullptr;
    for (const auto& launch : static_cast<LaunchList&>(program).launches) {
      clock_ += launch->behaviour->seconds(launch->arguments.sizes);
      if (latest != nullptr && latest != launch->behaviour) clock_ += launch->behaviour->seconds_after_others;
      latest = launch->behaviour;
      // Timing needs no results, which saves the tests much work.
      if (!timing_) pending_.emplace_back([this, launch] { launch->run(device_); });
    }
  }
  void fill(void* to, uint8_t byte, size_t bytes) override {
    pending_.emplace_back([=, this] { std::memset(device_.real(to), byte, bytes); });
  }
  void copy(void* to, const void* from, size_t bytes) override {
    const Blob kept = device_.real(from) == from ? Blob::copy_of({static_cast<const char*>(from), bytes}) : Blob();
    pending_.emplace_back(
        [=, this] { std::memcpy(device_.real(to), kept.data ? kept.data.get() : device_.real(from), bytes); });
  }
  void wait() override {
    for (const auto& work : std::exchange(pending_, {})) work();
  }
  double seconds_for(const std::function<void()>& work) override {
    constexpr double overhead = 5e-6;
    const double start = clock_;
    timing_ = true;
    work();
    timing_ = false;
    wait();
    return clock_ - start + overhead;
  }

 private:
  SimulatedDevice& device_;
  std::vector<std::function<void()>> pending_;
  double clock_ = 0;
  bool timing_ = false;
};

class SimulatedPreprocessor : public Preprocessor {
 public:
  explicit SimulatedPreprocessor(SimulatedDevice& device) : device_(device) {}

  bool reaches(const void* address) const override { return device_.real(address) != address; }

  void run(Queue& queue, std::span<const pixel::Frame> given, const pixel::Canvas& destination) override {
    std::vector<pixel::Frame> frames(given.begin(), given.end());
    pixel::Canvas canvas = destination;
    for (pixel::Frame& frame : frames)
      follow(frame.pixels, frame.chroma, frame.palette, frame.across.table, frame.down.table);
    follow(canvas.data, canvas.levels);
    queue.wait();
    open_cpu(1)->make_preprocessor()->run(queue, frames, canvas);
  }

 private:
  template <class... T>
  void follow(T*&... addresses) const {
    ensure(((addresses == nullptr || reaches(addresses)) && ...), "a kernel was given host memory");
    ((addresses = reinterpret_cast<T*>(device_.real(addresses))), ...);
  }

  SimulatedDevice& device_;
};

}  // namespace

std::unique_ptr<Preprocessor> SimulatedDevice::make_preprocessor() {
  return std::make_unique<SimulatedPreprocessor>(*this);
}

std::vector<Candidate> SimulatedDevice::candidates(const Group& group, const CandidateOptions& options) const {
  std::vector<Candidate> offered;
  for (const SimulatedKernel& kernel : group.earlier.empty() ? kernels : chain_kernels) {
    if (options.vendor_libraries || !kernel.name.starts_with("cudnn"))
      offered.push_back({kernel.name, kernel.estimate, 1, kernel.weight_bytes, kernel.scratch_bytes});
  }
  if (group.earlier.empty()) offered.push_back({"general"});
  return offered;
}

Code SimulatedDevice::compile(const std::vector<KernelChoice>& choices, const Log& /*log*/) {
  ++compilations;
  Code code;
  for (const KernelChoice& choice : choices) code[choice.name] = Blob::copy_of(choice.name);
  return code;
}

Memory SimulatedDevice::allocate(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (bytes > memory_limit - used_) fail_machine("out of memory: {} is needed", describe_bytes(bytes));
  ++allocations;
  used_ += bytes;
  const uintptr_t address = std::exchange(next_address_, next_address_ + (uintptr_t{1} << 32));
  blocks_[address].assign(bytes, std::byte{0xFF});
  return {reinterpret_cast<std::byte*>(address), [this, address, bytes](std::byte* /*block*/) {
            const std::scoped_lock freeing(mutex_);
            blocks_.erase(address);
            used_ -= bytes;
          }};
}

std::byte* SimulatedDevice::real(const void* address) {
  const auto number = reinterpret_cast<uintptr_t>(address);
  if (number >> 60 == 0) return static_cast<std::byte*>(const_cast<void*>(address));
  const std::scoped_lock lock(mutex_);
  const auto block = blocks_.find(number >> 32 << 32);
  ensure(block != blocks_.end() && number - block->first <= block->second.size(), "a use of freed device memory");
  return block->second.data() + (number - block->first);
}

std::unique_ptr<Queue> SimulatedDevice::make_queue() { return std::make_unique<DeferredQueue>(*this); }

std::unique_ptr<Kernel> SimulatedDevice::load(const KernelChoice& choice, Weights& weights) {
  const std::vector<SimulatedKernel>& known = choice.group->earlier.empty() ? kernels : chain_kernels;
  const auto found = std::ranges::find(known, choice.name, &SimulatedKernel::name);
  if (found == known.end() ? choice.name != "general" : found->flaw == Flaw::missing) return nullptr;
  return std::make_unique<ReferenceKernel>(
      *choice.group, found != known.end() ? *found : SimulatedKernel{.name = "general", .packs = false}, weights);
}

std::optional<int64_t> SimulatedDevice::first_mismatch(Queue& queue, const Comparison& comparison) {
  queue.wait();
  const size_t size = size_of(comparison.dtype);
  const auto tensor = [&](const void* data) {
    return dense_copy({real(data), comparison.dtype, {comparison.count}, {1}});
  };
  const Tensor got = tensor(comparison.got);
  const Tensor want = tensor(comparison.want);
  const auto* bounds = reinterpret_cast<const float*>(real(comparison.bound));
  const std::string ones(size, '\xFF');
  for (int64_t i = 0; i < comparison.count; ++i) {
    const std::string_view got_bits = got.bytes().view().substr(i * size, size);
    const std::string_view want_bits = want.bytes().view().substr(i * size, size);
    if (got_bits == want_bits) continue;
    const double a = got.real_at(i);
    const double b = want.real_at(i);
    double bound = bounds != nullptr ? bounds[i] : 0;
    if (is_floating(comparison.dtype)) bound += comparison.relative * std::abs(b) + comparison.absolute;
    const bool excused = (std::isnan(bound) || (std::isnan(a) && std::isnan(b))) && got_bits != ones;
    if (want_bits == ones || !(excused || std::abs(a - b) <= bound)) return i;
  }
  return std::nullopt;
}

}  // namespace kiln::testing
