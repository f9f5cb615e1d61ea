#include "compile/trial.h"

#include <algorithm>
#include <cmath>

#include "compile/synthetic.h"
#include "reference/group.h"

namespace kiln {
namespace {

constexpr int64_t guard_elements = 256;
constexpr uint8_t unwritten = 0xFF;
constexpr int64_t sample_count = 48;
/// On a host, an output with more elements is compared in pieces.
constexpr int64_t most_held_elements = 1 << 22;
constexpr int64_t piece_elements = 1 << 18;

/// Moves the view to a buffer that just holds it, at an offset no better aligned than it was. Returns that buffer's
/// element count.
int64_t isolate(View& view, int buffer, const Bindings& sizes, int64_t guard) {
  int64_t least = 0;
  int64_t greatest = 0;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t reach =
        std::max<int64_t>(view.shape[axis].evaluate(sizes) - 1, 0) * view.strides[axis].evaluate(sizes);
    (reach < 0 ? least : greatest) += reach;
  }
  const int64_t skew = offset_alignment(view) % 16 / static_cast<int64_t>(size_of(view.dtype));
  view.buffer = buffer;
  view.offset = guard + (15 - least) / 16 * 16 + skew;
  return view.offset.value() + greatest + 1 + guard;
}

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

std::string general_kernel(const Target& target, const Group& group, const Bindings& sizes) {
  const std::vector<Candidate> candidates = target.candidates(group, {sizes, false});
  ensure(!candidates.empty(), "a group has no kernel");
  return candidates.back().name;
}

}  // namespace

Specimen::Specimen(const Group& original, Bindings sizes, double growth, const Target& target)
    : group_(original), sizes_(std::move(sizes)) {
  for (std::vector<View>* views : {&group_.operands, &group_.extras}) {
    for (View& view : *views) counts_.push_back(isolate(view, static_cast<int>(counts_.size()), sizes_, 0));
  }
  counts_.push_back(isolate(group_.output, static_cast<int>(counts_.size()), sizes_, guard_elements));
  general_ = general_kernel(target, group_, sizes_);
  bounding_ = bounding_group(group_, error_model(group_, sizes_, growth));
  if (bounding_) bounding_general_ = general_kernel(target, *bounding_, sizes_);
}

double Specimen::activation_bytes() const {
  double total =
      static_cast<double>(counts_.back()) * static_cast<double>(std::max(size_of(group_.output.dtype), sizeof(float)));
  for (size_t i = 0; i < group_.input_count(); ++i) {
    const View& view = group_.input(i);
    if (!view.constant) total += static_cast<double>(counts_[i]) * static_cast<double>(size_of(view.dtype));
  }
  return total;
}

std::vector<KernelChoice> Specimen::judges() const {
  std::vector<KernelChoice> judges{{&group_, general_}};
  if (bounding_) judges.push_back({&*bounding_, bounding_general_});
  return judges;
}

Trial::Trial(const Specimen& specimen, Device& device, Queue& queue)
    : specimen_(specimen),
      device_(device),
      queue_(queue),
      weights_(buffers_, device, queue),
      piece_(specimen.counts_.back()) {
  if (device.is_host() && piece_ > most_held_elements) piece_ = piece_elements;
  try {
    make_inputs();
    const size_t bytes = specimen.counts_.back() * size_of(specimen.group_.output.dtype);
    want_ = device.allocate(bytes);
    queue.fill(want_.get(), unwritten, bytes);
    const Contender* general = enter(specimen.group_, specimen.general_, want_.get());
    ensure(general != nullptr, "a general kernel cannot run");
    run(*general);
    check_general();
    set_aside(want_, spilled_want_, size_of(specimen.group_.output.dtype));
    if (specimen.bounding_) measure_bounds(*specimen.bounding_);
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
  const Group& group = specimen_.group_;
  for (size_t i = 0; i < group.input_count(); ++i) {
    const int64_t count = specimen_.counts_[i];
    buffers_.push_back(
        {Buffer::Role::constant, group.input(i).dtype, count, synthetic_data(group, i, specimen_.sizes_, count)});
  }
  inputs_.resize(buffers_.size());
}

const Contender* Trial::enter(const std::string& name) {
  if (got_ == nullptr) got_ = device_.allocate(specimen_.counts_.back() * size_of(specimen_.group_.output.dtype));
  return enter(specimen_.group_, name, got_.get());
}

const Contender* Trial::enter(const Group& group, const std::string& name, std::byte* output) {
  const Bindings& sizes = specimen_.sizes_;
  auto contender = std::make_unique<Contender>(Contender{device_.load({&group, name}, weights_)});
  if (contender->kernel == nullptr || !contender->kernel->applies(sizes)) return nullptr;
  reserve_scratch(contender->kernel->scratch_bytes(sizes));
  contender->arguments = {{}, runtime::resolve(group.output, output, sizes), scratch_.get(), sizes};
  for (size_t i = 0; i < group.input_count(); ++i) {
    const bool packed = contender->kernel->packs(i);
    const Blob& data = buffers_[i].constant.bytes();
    if (!packed && inputs_[i] == nullptr && device_.is_host()) {
      inputs_[i] = std::const_pointer_cast<std::byte>(data.data);
    } else if (!packed && inputs_[i] == nullptr) {
      // One period crosses the bus, and the device doubles it.
      std::byte* to = (inputs_[i] = device_.allocate(data.size)).get();
      size_t done = std::min<size_t>(data.size, synthetic_period * size_of(buffers_[i].dtype));
      queue_.copy(to, data.data.get(), done);
      for (; done < data.size; done *= 2) queue_.copy(to + done, to, std::min(done, data.size - done));
    }
    contender->arguments.inputs.push_back(runtime::resolve(group.input(i), packed ? nullptr : inputs_[i].get(), sizes));
  }
  queue_.wait();  // A kernel may read constants before earlier work has ended.
  return contenders_.emplace_back(std::move(contender)).get();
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

void Trial::check_general() {
  const Group& group = specimen_.group_;
  const Bindings& sizes = specimen_.sizes_;
  const Strided output = runtime::resolve(group.output, nullptr, sizes);
  const int64_t count = element_count(output.shape);
  Ints positions;
  Ints places;
  for (int64_t i = 0; i < std::min(count, sample_count); ++i) {
    // The first, the last, and others spread by the golden ratio.
    const double spread = std::fmod(static_cast<double>(i) * 0.6180339887, 1) * static_cast<double>(count);
    positions.push_back(count <= sample_count ? i : i == 1 ? count - 1 : static_cast<int64_t>(spread));
    places.push_back(group.output.offset.value());
    int64_t rest = positions.back();
    for (size_t axis = output.shape.size(); axis-- > 0; rest /= output.shape[axis]) {
      places.back() += rest % output.shape[axis] * output.strides[axis];
    }
  }
  std::vector<Strided> inputs;
  for (size_t i = 0; i < group.input_count(); ++i) {
    inputs.push_back(
        runtime::resolve(group.input(i), static_cast<std::byte*>(buffers_[i].constant.strided().data), sizes));
  }
  const Tensor want = reference::sample(group, inputs, positions, sizes).converted(output.dtype);
  const Tensor bounds =
      specimen_.bounding_ ? reference::sample(*specimen_.bounding_, inputs, positions, sizes) : Tensor();
  const Tensor got = read(want_, output.dtype, places);

  const Comparison tolerance = storage_tolerance(output.dtype);
  for (int64_t i = 0; i < want.count(); ++i) {
    const double a = got.real_at(i);
    const double b = want.real_at(i);
    double bound = specimen_.bounding_ ? bounds.real_at(i) : 0;
    if (is_floating(output.dtype)) bound += tolerance.absolute + tolerance.relative * std::abs(b);
    // The reference computes in double, and so outlasts an epilogue that overflows FP32 on this data.
    const bool overflowed = !std::isfinite(a) && (!std::isfinite(b) || !group.epilogue.is_identity());
    const bool close = a == b || overflowed || std::isnan(bound) || std::abs(a - b) <= bound;
    if (!close || (is_floating(output.dtype) && is_unwritten(got, i))) {
      fail_internal(strf("the general kernel {} gives {} for element {}, and the reference {}, in {}",
                         specimen_.general_, a, positions[i], b, group.signature()));
    }
  }
}

void Trial::measure_bounds(const Group& bounding) {
  const size_t bytes = specimen_.counts_.back() * sizeof(float);
  bound_ = device_.allocate(bytes);
  queue_.fill(bound_.get(), 0, bytes);
  const Contender* general = enter(bounding, specimen_.bounding_general_, bound_.get());
  ensure(general != nullptr, "a general kernel cannot run");
  run(*general);
  set_aside(bound_, spilled_bound_, sizeof(float));
}

void Trial::set_aside(Memory& memory, std::optional<Spill>& spill, size_t element_size) {
  const int64_t count = specimen_.counts_.back();
  if (piece_ == count) return;
  spill.emplace(memory.get(), count * element_size);
  memory = device_.allocate(piece_ * element_size);
}

std::optional<std::string> Trial::verify(const Contender& contender) {
  const DType dtype = specimen_.group_.output.dtype;
  const int64_t count = specimen_.counts_.back();
  std::unique_ptr<Program> program;
  try {
    program = runtime::record_repeats(queue_, *contender.kernel, contender.arguments, 1);
  } catch (const Failure& failure) {
    return strf("it cannot be launched: {}", failure.what());  // Nothing has run, so the device is unharmed.
  }
  queue_.fill(got_.get(), unwritten, count * size_of(dtype));
  run(contender, std::move(program));
  std::optional<std::string> fault;
  for (int64_t first = 0; first < count && !fault; first += piece_)
    fault = compare(first, std::min(piece_, count - first));
  return fault;
}

std::optional<std::string> Trial::compare(int64_t first, int64_t count) {
  const DType dtype = specimen_.group_.output.dtype;
  if (spilled_want_) spilled_want_->read(want_.get(), first * size_of(dtype), count * size_of(dtype));
  if (spilled_bound_) spilled_bound_->read(bound_.get(), first * sizeof(float), count * sizeof(float));
  Comparison comparison = storage_tolerance(dtype);
  comparison.got = got_.get() + first * size_of(dtype);
  comparison.want = want_.get();
  comparison.bound = reinterpret_cast<const float*>(bound_.get());
  comparison.count = count;
  const std::optional<int64_t> place = device_.first_mismatch(queue_, comparison);
  if (!place) return std::nullopt;

  const Tensor got = read(got_, dtype, {first + *place});
  const Tensor want = read(want_, dtype, {*place});
  const int64_t offset = first + *place - specimen_.group_.output.offset.value();
  if (is_unwritten(want, 0) && is_floating(dtype)) return strf("it writes outside its output, at offset {}", offset);
  if (is_unwritten(got, 0)) return strf("it leaves the element at offset {} unwritten", offset);
  return strf("it gives {:.7g} at offset {}, where {:.7g} ± {:.2g} is right", got.real_at(0), offset, want.real_at(0),
              bound_ != nullptr ? read(bound_, DType::f32, {*place}).real_at(0) : 0);
}

}  // namespace kiln
