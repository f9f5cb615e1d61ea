#include "compile/trial.h"

#include <algorithm>
#include <cmath>

#include "compile/synthetic.h"
#include "reference/group.h"
#include "runtime/arguments.h"

namespace kiln {
namespace {

constexpr uint8_t unwritten = 0xFF;
constexpr int64_t sample_count = 48;
/// On a host, an output with more elements is compared in pieces.
constexpr int64_t most_held_elements = 1 << 22;
constexpr int64_t piece_elements = 1 << 18;

/// Two results that agree before they are stored may still round to neighbours.
Comparison storage_tolerance(DType dtype) {
  if (dtype == DType::f16) return {.dtype = dtype, .relative = 0x1p-10, .absolute = 0x1p-23};
  return {.dtype = dtype, .relative = dtype == DType::bf16 ? 0x1p-7 : 0x1p-22, .absolute = 1e-30};
}

bool is_unwritten(const Tensor& values, int64_t index) {
  const size_t size = size_of(values.dtype());
  return values.bytes().view().substr(index * size, size).find_first_not_of(static_cast<char>(unwritten)) ==
         std::string_view::npos;
}

/// Of a few elements: their row-major positions, and their places in the buffer.
std::pair<Ints, Ints> samples_of(const View& view, const Bindings& sizes) {
  const Strided layout = runtime::resolve(view, nullptr, sizes);
  const int64_t count = element_count(layout.shape);
  Ints positions;
  Ints places;
  for (int64_t i = 0; i < std::min(count, sample_count); ++i) {
    // The first, the last, and others spread by the golden ratio.
    const double spread = std::fmod(static_cast<double>(i) * 0.6180339887, 1) * static_cast<double>(count);
    positions.push_back(count <= sample_count ? i : i == 1 ? count - 1 : static_cast<int64_t>(spread));
    places.push_back(view.offset.value());
    int64_t rest = positions.back();
    for (size_t axis = layout.shape.size(); axis-- > 0; rest /= layout.shape[axis]) {
      places.back() += rest % layout.shape[axis] * layout.strides[axis];
    }
  }
  return {positions, places};
}

}  // namespace

Trial::Trial(const Specimen& specimen, Device& device, Queue& queue)
    : specimen_(specimen), device_(device), queue_(queue), weights_(buffers_, device, queue) {
  try {
    make_inputs();
    for (const Specimen::Link& link : specimen.links_) run_general(link);
  } catch (...) {
    drain();
    throw;
  }
}

Trial::~Trial() { drain(); }

void Trial::drain() noexcept {
  try {
    queue_.wait();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a device that has failed runs nothing more.
  }
}

void Trial::make_inputs() {
  buffers_.resize(specimen_.counts_.size());
  inputs_.resize(buffers_.size());
  for (const Specimen::Link& link : specimen_.links_) {
    for (size_t i = 0; i < link.group.input_count(); ++i) {
      const View& view = link.group.input(i);
      if (specimen_.group_.writer_of(view) != nullptr) continue;
      const int64_t count = specimen_.counts_[view.buffer];
      buffers_[view.buffer] = {Buffer::Role::constant, view.dtype, count,
                               synthetic_data(link.group, i, specimen_.sizes_, count)};
    }
  }
}

void Trial::run_general(const Specimen::Link& link) {
  const View& output = link.group.output;
  Result& result = results_.emplace_back();
  result.dtype = output.dtype;
  result.buffer = output.buffer;
  result.piece = result.count = specimen_.counts_[output.buffer];
  const bool last = &link == &specimen_.links_.back();
  if (device_.is_host() && last && result.count > most_held_elements) result.piece = piece_elements;
  const size_t bytes = result.count * size_of(result.dtype);
  result.want = device_.allocate(bytes);
  queue_.fill(result.want.get(), unwritten, bytes);
  const Contender* general = enter(link.group, link.general, &Result::want, result.want.get());
  ensure(general != nullptr, "a general kernel cannot run");
  run(*general);
  // The reference would need what earlier links wrote. Such a link has a trial of its own.
  if (!link.fed) check_general(link, result);
  set_aside(result, result.want, result.spilled_want, size_of(result.dtype));
  if (link.bounding && !link.group.transient) measure_bounds(link, result);
  if (last) return;
  const Tensor samples = read(result.want, result.dtype, samples_of(output, specimen_.sizes_).second);
  for (int64_t i = 0; i < samples.count(); ++i) greatest_ = std::fmax(greatest_, std::abs(samples.real_at(i)));
}

const Contender* Trial::enter(const std::string& name) {
  for (size_t i = 0; i < results_.size(); ++i) {
    Result& result = results_[i];
    if (result.got != nullptr || specimen_.links_[i].group.transient) continue;
    result.got = device_.allocate(result.count * size_of(result.dtype));
  }
  return enter(specimen_.group_, name, &Result::got, results_.back().got.get());
}

const Contender* Trial::enter(const Group& group, const std::string& name, Memory Result::* side, std::byte* output) {
  const Bindings& sizes = specimen_.sizes_;
  auto contender = std::make_unique<Contender>(Contender{device_.load({&group, name}, weights_)});
  if (contender->kernel == nullptr || !contender->kernel->applies(sizes)) return nullptr;
  reserve_scratch(contender->kernel->scratch_bytes(sizes));
  contender->arguments = runtime::arguments_for(group, *contender->kernel, sizes, [&](const View& view) {
    if (view.buffer == group.output.buffer) return output;
    const auto written = std::ranges::find(results_, view.buffer, &Result::buffer);
    return written != results_.end() ? ((*written).*side).get() : input_memory(view.buffer);
  });
  contender->arguments.scratch = scratch_.get();
  queue_.wait();  // A kernel may read constants before earlier work has ended.
  return contenders_.emplace_back(std::move(contender)).get();
}

std::byte* Trial::input_memory(int buffer) {
  Memory& memory = inputs_[buffer];
  if (memory != nullptr) return memory.get();
  const Blob& data = buffers_[buffer].constant.bytes();
  if (device_.is_host()) return (memory = std::const_pointer_cast<std::byte>(data.data)).get();
  // One period crosses the bus, and the device doubles it.
  std::byte* to = (memory = device_.allocate(data.size)).get();
  size_t done = std::min<size_t>(data.size, synthetic_period * size_of(buffers_[buffer].dtype));
  queue_.copy(to, data.data.get(), done);
  for (; done < data.size; done *= 2) queue_.copy(to + done, to, std::min(done, data.size - done));
  return to;
}

void Trial::reserve_scratch(size_t bytes) {
  if (bytes <= scratch_bytes_) return;
  queue_.wait();
  scratch_ = device_.allocate(bytes);
  scratch_bytes_ = bytes;
  for (const auto& contender : contenders_) contender->arguments.scratch = scratch_.get();
}

void Trial::run(const Contender& contender, std::unique_ptr<Program> program) {
  // Scratch holds whatever the arena last held.
  if (const size_t bytes = contender.kernel->scratch_bytes(specimen_.sizes_); bytes > 0) {
    queue_.fill(scratch_.get(), unwritten, bytes);
  }
  if (program == nullptr) program = runtime::record_repeats(queue_, *contender.kernel, contender.arguments, 1);
  queue_.run(*program);
  queue_.wait();
}

Tensor Trial::read(const Memory& memory, DType dtype, const Ints& places) {
  const Tensor values(dtype, {std::ssize(places)});
  auto* to = static_cast<std::byte*>(values.strided().data);
  const size_t size = size_of(dtype);
  for (size_t i = 0; i < places.size(); ++i) queue_.copy(to + i * size, memory.get() + places[i] * size, size);
  queue_.wait();
  return values;
}

void Trial::check_general(const Specimen::Link& link, const Result& result) {
  const Group& group = link.group;
  const Bindings& sizes = specimen_.sizes_;
  const View& output = group.output;
  const auto [positions, places] = samples_of(output, sizes);
  std::vector<Strided> inputs;
  for (size_t i = 0; i < group.input_count(); ++i) {
    const View& view = group.input(i);
    inputs.push_back(
        runtime::resolve(view, static_cast<std::byte*>(buffers_[view.buffer].constant.strided().data), sizes));
  }
  const Tensor want = reference::sample(group, inputs, positions, sizes).converted(output.dtype);
  const Tensor bounds = link.bounding ? reference::sample(*link.bounding, inputs, positions, sizes) : Tensor();
  const Tensor got = read(result.want, output.dtype, places);

  const Comparison tolerance = storage_tolerance(output.dtype);
  for (int64_t i = 0; i < want.count(); ++i) {
    const double a = got.real_at(i);
    const double b = want.real_at(i);
    double bound = link.bounding ? bounds.real_at(i) : 0;
    if (is_floating(output.dtype)) bound += tolerance.absolute + tolerance.relative * std::abs(b);
    // The reference computes in double, and so outlasts an epilogue that overflows FP32 on this data.
    const bool overflowed = !std::isfinite(a) && (!std::isfinite(b) || !group.epilogue.is_identity());
    const bool close = a == b || overflowed || std::isnan(bound) || std::abs(a - b) <= bound;
    if (!close || (is_floating(output.dtype) && is_unwritten(got, i))) {
      fail_internal(strf("the general kernel {} gives {} for element {}, and the reference {}, in {}", link.general, a,
                         positions[i], b, group.signature()));
    }
  }
}

void Trial::measure_bounds(const Specimen::Link& link, Result& result) {
  if (link.fed) {
    buffers_.back() = {Buffer::Role::constant, DType::f32, 1,
                       Tensor::of_reals(DType::f32, {1}, std::vector{std::max(1.0, greatest_)})};
    inputs_.back() = nullptr;
  }
  const size_t bytes = result.count * sizeof(float);
  result.bound = device_.allocate(bytes);
  queue_.fill(result.bound.get(), 0, bytes);
  const Contender* general = enter(link.bounding.value(), link.bounding_general, &Result::want, result.bound.get());
  ensure(general != nullptr, "a general kernel cannot run");
  run(*general);
  set_aside(result, result.bound, result.spilled_bound, sizeof(float));
}

void Trial::set_aside(const Result& result, Memory& memory, std::optional<Spill>& spill, size_t element_size) {
  if (result.piece == result.count) return;
  spill.emplace(memory.get(), result.count * element_size);
  memory = device_.allocate(result.piece * element_size);
}

std::optional<std::string> Trial::verify(const Contender& contender) {
  std::unique_ptr<Program> program;
  try {
    program = runtime::record_repeats(queue_, *contender.kernel, contender.arguments, 1);
  } catch (const Failure& failure) {
    return strf("it cannot be launched: {}", failure.what());  // Nothing has run, so the device is unharmed.
  }
  for (const Result& result : results_) {
    if (result.got != nullptr) queue_.fill(result.got.get(), unwritten, result.count * size_of(result.dtype));
  }
  run(contender, std::move(program));
  std::optional<std::string> fault;
  for (size_t i = 0; i < results_.size(); ++i) {
    const Result& result = results_[i];
    for (int64_t first = 0; result.got != nullptr && first < result.count && !fault; first += result.piece) {
      fault = compare(specimen_.links_[i], result, first);
    }
  }
  return fault;
}

std::optional<std::string> Trial::compare(const Specimen::Link& link, const Result& result, int64_t first) {
  const DType dtype = result.dtype;
  const int64_t count = std::min(result.piece, result.count - first);
  if (result.spilled_want) result.spilled_want->read(result.want.get(), first * size_of(dtype), count * size_of(dtype));
  if (result.spilled_bound)
    result.spilled_bound->read(result.bound.get(), first * sizeof(float), count * sizeof(float));
  Comparison comparison = storage_tolerance(dtype);
  comparison.got = result.got.get() + first * size_of(dtype);
  comparison.want = result.want.get();
  comparison.bound = reinterpret_cast<const float*>(result.bound.get());
  comparison.count = count;
  const std::optional<int64_t> place = device_.first_mismatch(queue_, comparison);
  if (!place) return std::nullopt;

  const Tensor got = read(result.got, dtype, {first + *place});
  const Tensor want = read(result.want, dtype, {*place});
  const int64_t offset = first + *place - link.group.output.offset.value();
  if (is_unwritten(want, 0) && is_floating(dtype)) return strf("it writes outside its output, at offset {}", offset);
  if (is_unwritten(got, 0)) return strf("it leaves the element at offset {} unwritten", offset);
  return strf("it gives {:.7g} at offset {}, where {:.7g} ± {:.2g} is right", got.real_at(0), offset, want.real_at(0),
              result.bound != nullptr ? read(result.bound, DType::f32, {*place}).real_at(0) : 0);
}

}  // namespace kiln
