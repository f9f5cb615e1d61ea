#include "kernels/problem.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>
#include <utility>

#include "core/text.h"
#include "kernels/values.h"
#include "reference/group.h"
#include "reference/reference.h"

namespace kiln::testing {
namespace {

constexpr std::byte untouched{0xFF};
/// Of a sum in FP32, as a share of the sum of its terms' absolute values.
constexpr double sum_error = 2e-6;
/// Two factors, each cut to 10 bits after the point.
constexpr double tf32_error = 0x1p-9;
constexpr double f16_rounding = 0x1p-11;
constexpr double bf16_rounding = 0x1p-8;

/// The length of each output's sum of products, or 0.
double sum_length(const Group& group, const Bindings& sizes) {
  return group.flops(sizes) / 2 / static_cast<double>(product(group.output.shape).evaluate(sizes));
}

/// With a stride of 0, only the first element along that axis.
Strided distinct(Strided view) {
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.strides[axis] == 0) view.shape[axis] = std::min<int64_t>(view.shape[axis], 1);
  }
  return view;
}

Tensor dense(const Strided& view, DType dtype) {
  Tensor tensor(dtype, view.shape);
  copy_elements(view, tensor.strided());
  return tensor;
}

std::string describe_index(int64_t position, const Ints& shape) {
  Ints index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) index[axis] = position % shape[axis];
  return strf("[{}]", join(index, ", "));
}

/// Counts faults of one kind, and describes the first few and the last.
class Faults {
 public:
  void add(const std::function<std::string()>& describe) {
    if (++count_ <= 5) first_ += "\n    " + describe();
    if (count_ > 5 && (count_ < 1000 || count_ % 1000 == 0)) later_ = "\n    ... " + describe();
  }
  std::string report(std::string_view kind, size_t total) const {
    return count_ == 0 ? "" : strf("\n  {} of {} {}{}{}", count_, total, kind, first_, later_);
  }

 private:
  size_t count_ = 0;
  std::string first_, later_;
};

std::string stray_writes(Storage& output) {
  const Strided view = output.strided();
  uint64_t ones = UINT64_MAX;
  copy_elements({&ones, view.dtype, view.shape, Ints(view.shape.size(), 0)}, view);
  Faults faults;
  for (size_t i = 0; i < output.bytes.size(); ++i) {
    if (output.bytes[i] == untouched) continue;
    faults.add([&] { return strf("byte {} from element 0", int64_t(i) - int64_t(output.origin)); });
  }
  return faults.report("bytes were written outside the output", output.bytes.size());
}

std::string unwritten(const Tensor& got) {
  Faults faults;
  const size_t size = size_of(got.dtype());
  const std::byte* element = got.bytes().data.get();
  for (int64_t i = 0, count = got.count(); i < count; ++i, element += size) {
    if (std::all_of(element, element + size, [](std::byte byte) { return byte == untouched; })) {
      faults.add([&] { return describe_index(i, got.shape()); });
    }
  }
  return faults.report("elements were not written, or hold the NaN from around an input", got.count());
}

bool close(double got, double want, double allowed) {
  if (!std::isfinite(want)) return got == want || (std::isnan(got) && std::isnan(want));
  return std::abs(got - want) <= allowed;
}

}  // namespace

Storage::Storage(const View& view, const Bindings& sizes)
    : layout{nullptr, view.dtype, evaluate(view.shape, sizes), evaluate(view.strides, sizes)} {
  const int64_t offset = view.offset.evaluate(sizes);
  int64_t end = offset + 1;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    end += std::max<int64_t>(layout.shape[axis] - 1, 0) * std::max<int64_t>(layout.strides[axis], 0);
  }
  origin = guard_bytes + offset * size_of(view.dtype);
  bytes.assign(2 * guard_bytes + end * size_of(view.dtype), untouched);
}

Strided Storage::at(std::byte* base) const {
  Strided view = layout;
  view.data = base + origin;
  return view;
}

Problem::Problem(const Case& source, const Group& group, Bindings sizes)
    : group_(group), sizes_(std::move(sizes)), shape_(evaluate(group.output.shape, sizes_)) {
  // In a long sum, a bound that allowed for rounded operands would hide a lost term. So there they round to themselves.
  const bool attends = std::holds_alternative<Attention>(group.op);
  const bool may_round = source.is_product() && group.precision != Precision::fp32;
  const bool exact = may_round && (attends || sum_length(group, sizes_) > 64);
  const DType narrowest = group.precision == Precision::bf16 ? DType::bf16 : DType::f16;
  std::vector<Strided> operands;
  inputs_.reserve(group.input_count());
  for (size_t i = 0; i < group.input_count(); ++i) {
    const View& view = group.input(i);
    const bool is_operand = i < group.operands.size();
    Values values = source.inputs[i].values;
    if (i == 1 && source.is_product() && !attends) {  // Results of about 1, where activations bend.
      values.greatest = 3 / std::sqrt(std::max(sum_length(group, source.sizes[0]), 1.0));
      values.least = -values.greatest;
    }
    const Strided whole = inputs_.emplace_back(view, sizes_).strided();
    const Strided part = distinct(whole);
    copy_elements(
        make_values(values, view.dtype, part.shape, i + 1, exact && is_operand ? narrowest : DType::f64).strided(),
        part);
    if (is_operand) operands.push_back(whole);
    rounds_operands_ |= is_operand && may_round && !exact && view.dtype == DType::f32;
  }

  choose_positions();
  const auto wide = [](DType dtype) { return is_floating(dtype) ? DType::f64 : dtype; };
  results_ = reference::sample(group.op, operands, wide(group.result_dtype()), shape_, positions_, sizes_);
  for (size_t i = operands.size(); i < inputs_.size(); ++i) {
    extras_.push_back(
        reference::sample(Identity{}, {inputs_[i].strided()}, wide(group.input(i).dtype), shape_, positions_));
  }
  want_ = epilogue_of(results_);
}

void Problem::choose_positions() {
  const int64_t count = element_count(shape_);
  const bool attends = std::holds_alternative<Attention>(group_.op);
  const int64_t run = attends ? shape_.back() : 1;  // The reference finds a row's weights once.
  const auto affordable = static_cast<int64_t>(std::clamp(1e6 / (sum_length(group_, sizes_) + 1), 1000.0, 12000.0));
  if (count <= affordable || !is_floating(group_.output.dtype)) {
    positions_.resize(count);
    std::iota(positions_.begin(), positions_.end(), 0);
    return;
  }
  std::mt19937_64 random(count);
  Ints starts{0, count - run};
  while (std::ssize(starts) * run < affordable) starts.push_back(static_cast<int64_t>(random() % (count / run)) * run);
  std::ranges::sort(starts);
  starts.erase(std::unique(starts.begin(), starts.end()), starts.end());
  for (const int64_t start : starts) {
    for (int64_t i = 0; i < run; ++i) positions_.push_back(start + i);
  }
}

std::vector<double> Problem::magnitudes(size_t first) {
  std::vector<Tensor> tensors;
  std::vector<Strided> operands;
  for (size_t i = 0; i < group_.operands.size(); ++i) {
    if (!is_floating(group_.operands[i].dtype)) {  // Indices.
      operands.push_back(inputs_[i].strided());
      continue;
    }
    Tensor& tensor = tensors.emplace_back(dense(inputs_[i].strided(), DType::f64));
    if (i >= first && i < 3) {
      for (double& element : tensor.mutable_values<double>()) element = std::abs(element);
    }
    operands.push_back(tensor.strided());
  }
  const Tensor sums = reference::sample(group_.op, operands, DType::f64, shape_, positions_, sizes_);
  return {sums.values<double>().begin(), sums.values<double>().end()};
}

std::vector<double> Problem::operator_errors(const Leeway& leeway) {
  // Shares of the sum of absolute terms, of the result, and of 1.
  double of_terms = 0;
  const bool in_bf16 =
      group_.precision == Precision::bf16 || std::ranges::count(group_.operands, DType::bf16, &View::dtype) > 0;
  const double rounded_factors = in_bf16 ? 2 * bf16_rounding : tf32_error;
  double of_result = !leeway.rounds_midway ? 0 : in_bf16 ? bf16_rounding : f16_rounding;
  double fixed = of_result;  // A bias is at most 1.
  const Op& op = group_.op;
  if (const auto* reduce = std::get_if<Reduce>(&op)) {
    if (reduce->kind <= Reduce::Kind::mean) of_terms = sum_error;
    if (reduce->kind == Reduce::Kind::product) of_result = 1e-5;
  } else if (const auto* pool = std::get_if<Pool>(&op)) {
    if (pool->kind != Pool::Kind::max) of_terms = sum_error;
  } else if (const auto* resize = std::get_if<Resize>(&op)) {
    if (resize->linear) of_terms = fixed = sum_error;
  } else if (const auto* scatter = std::get_if<Scatter>(&op)) {
    if (scatter->kind == Scatter::Kind::add) of_terms = sum_error;
    if (scatter->kind == Scatter::Kind::mul) of_result = 1e-5;
  } else if (const auto* accumulate = std::get_if<Accumulate>(&op)) {
    // Totals are kept in double, so in FP32 little but the last rounding shows.
    of_result = group_.result_dtype() == DType::f64 ? 1e-5 : 0x1p-23;
    fixed = accumulate->kind == Accumulate::Kind::product ? 0 : of_result;
  } else if (std::holds_alternative<RoiAlign>(op)) {
    of_result = fixed = 2e-5;  // From rounding the samples' positions.
  } else if (const auto* softmax = std::get_if<Softmax>(&op)) {
    of_result = 2e-5;
    fixed = softmax->logarithm ? 2e-5 : 1e-30;
  } else if (std::holds_alternative<Norm>(op)) {
    of_result = fixed = 5e-5;
  } else if (std::holds_alternative<Attention>(op)) {
    of_terms =
        group_.precision == Precision::fp32 && !in_bf16 ? 2e-5 : rounded_factors;  // The weights are an operand too.
  } else if (group_.flops(sizes_) > 0) {
    of_terms = rounds_operands_ ? rounded_factors : sum_error;
  }
  if (of_terms > 0 && magnitudes_.empty()) magnitudes_ = magnitudes(std::holds_alternative<Attention>(op) ? 2 : 0);

  const double scale = group_.result_dtype() == DType::f64 ? 1e-8 : leeway.error_growth;
  std::vector<double> errors;
  for (const double result : results_.values<double>()) {
    const double terms = of_terms > 0 ? magnitudes_[errors.size()] : 0;
    errors.push_back(std::isfinite(result) ? scale * (of_terms * terms + of_result * std::abs(result) + fixed) : 0);
  }
  return errors;
}

Tensor Problem::epilogue_of(const Tensor& results) const {
  Group tail{Identity{}, {View{}}, group_.epilogue, group_.extras, View{.shape = {results.count()}}};
  std::vector<Strided> inputs{results.strided()};
  for (const Tensor& extra : extras_) inputs.push_back(extra.strided());
  return reference::evaluate(tail, inputs);
}

const std::vector<double>& Problem::bounds(const Leeway& leeway) {
  const auto [entry, fresh] = bounds_.try_emplace(leeway, positions_.size(), 0.0);
  std::vector<double>& bounds = entry->second;
  if (!fresh || results_.dtype() != DType::f64) return bounds;
  const std::vector<double> errors = operator_errors(leeway);
  if (std::ranges::max(errors) == 0) return bounds;
  const std::span<const double> results = results_.values<double>();
  const std::span<const double> want = want_.values<double>();
  for (const double sign : {-1, 1}) {
    Tensor moved(DType::f64, results_.shape());
    const std::span<double> elements = moved.mutable_values<double>();
    for (size_t i = 0; i < errors.size(); ++i) elements[i] = results[i] + sign * errors[i];
    const Tensor outputs = epilogue_of(moved);
    const std::span<const double> off = outputs.values<double>();
    for (size_t i = 0; i < errors.size(); ++i) bounds[i] = std::fmax(bounds[i], std::abs(off[i] - want[i]));
  }
  return bounds;
}

Problem::Tolerance Problem::tolerance() const {
  const auto& steps = group_.epilogue.steps();
  const bool computes = std::ranges::any_of(steps, [](const Expr::Step& step) { return step.fn > Fn::cast; });
  const bool approximates =
      std::ranges::any_of(steps, [](const Expr::Step& step) { return step.fn >= Fn::exp && step.fn <= Fn::gelu_tanh; });
  switch (group_.output.dtype) {
    case DType::f64: return computes ? Tolerance{1e-12, 1e-14} : Tolerance{};
    case DType::f32: return computes ? Tolerance{1e-5, 1e-5} : Tolerance{0x1p-24, 0};
    default: break;
  }
  const double rounding = group_.output.dtype == DType::bf16 ? bf16_rounding : f16_rounding;
  if (approximates) return {rounding + 5e-4, 1e-3};
  return computes ? Tolerance{rounding + 1e-5, 1e-5} : Tolerance{rounding, 0x1p-25};
}

std::string Problem::judge(Storage output, const Leeway& leeway) {
  const DType dtype = group_.output.dtype;
  const Tensor stored = dense(output.strided(), dtype);
  std::string report = stray_writes(output);
  Faults wrong;
  if (!is_floating(dtype)) {
    const Tensor bytes(dtype == DType::boolean ? DType::u8 : dtype, shape_, stored.bytes());  // True must be 1.
    for (int64_t i = 0; i < bytes.count(); ++i) {
      const int64_t got = bytes.integer_at(i);
      const int64_t want = want_.integer_at(i);
      if (got != want) wrong.add([&] { return strf("{} got {}, want {}", describe_index(i, shape_), got, want); });
    }
    return report + wrong.report("elements differ from the reference", bytes.count());
  }

  report += unwritten(stored);
  const Tensor widened = stored.converted(DType::f64);
  const std::span<const double> got = widened.values<double>();
  const auto [relative, absolute] = tolerance();
  const auto complain = [&](Faults& faults, size_t at, double want, double allowed) {
    faults.add([&] {
      return strf("{} got {:.8g}, want {:.8g} within {:.2g}", describe_index(int64_t(at), shape_), got[at], want,
                  allowed);
    });
  };
  const std::vector<double>& bound = bounds(leeway);
  const std::span<const double> want = want_.values<double>();
  const Tensor narrowed = want_.converted(dtype).converted(DType::f64);  // It may overflow.
  const std::span<const double> rounded = narrowed.values<double>();
  for (size_t i = 0; i < want.size(); ++i) {
    const double allowed = bound[i] + relative * (std::abs(want[i]) + bound[i]) + absolute;
    const double value = got[positions_[i]];
    if (value != rounded[i] && !close(value, want[i], allowed)) complain(wrong, positions_[i], want[i], allowed);
  }
  report += wrong.report("checked elements differ from the reference", want.size());
  if (want.size() == got.size()) return report;

  if (accepted_.count() == 0) {
    if (report.empty()) accepted_ = widened;
    return report;
  }
  Faults unlike;
  const std::span<const double> accepted = accepted_.values<double>();
  const double widest = std::ranges::max(bound);
  for (size_t i = 0; i < got.size(); ++i) {
    const double allowed = 2 * (widest + relative * std::abs(accepted[i]) + absolute);
    if (!close(got[i], accepted[i], allowed)) complain(unlike, i, accepted[i], allowed);
  }
  return report + unlike.report("elements differ from the first kernel that passed", got.size());
}

}  // namespace kiln::testing
