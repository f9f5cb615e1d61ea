#include "diagnose/examiner.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "compile/error_bound.h"
#include "core/distance.h"
#include "reference/group.h"
#include "runtime/arguments.h"
#include "runtime/weights.h"

namespace kiln::diagnose {
namespace {

/// Winograd's larger tiles come to a quarter of this.
constexpr double allowance_in_fp32 = 1e-4;
constexpr double roundings_in_half = 8;

using Operands = std::map<const View*, Tensor>;

/// Of a group, or of a chain, whose links then round what they hand on. With `bounds`, what rounding within the last
/// epilogue can do instead.
Tensor exact_result(const Group& whole, const Operands& operands, const Bindings& sizes, bool bounds = false) {
  std::map<int, Memory> handed_on;
  const auto evaluate = [&](const Group& link, const Group& form) {
    std::vector<Strided> inputs;
    for (size_t i = 0; i < link.input_count(); ++i) {
      const View& view = link.input(i);
      inputs.push_back(handed_on.contains(view.buffer) ? runtime::resolve(view, handed_on.at(view.buffer).get(), sizes)
                                                       : operands.at(&view).strided());
    }
    return reference::evaluate(form, inputs, sizes);
  };
  for (const Group& link : whole.earlier) {
    const Tensor result = evaluate(link, link);
    const Memory memory = allocate_host(result.count() * size_of(link.output.dtype));
    copy_elements(result.strided(), runtime::resolve(link.output, memory.get(), sizes));
    handed_on[link.output.buffer] = memory;
  }
  if (!bounds) return evaluate(whole, whole);
  const std::optional<Group> bounding = bounding_group(whole, {.relative = 0x1p-22});
  return bounding ? evaluate(whole, *bounding) : Tensor();
}

/// Other integers count as far apart once they differ at all.
Tensor as_numbers(const Group& group, const Tensor& result) {
  return group.quantizes() && !is_floating(result.dtype()) ? result.converted(DType::f32) : result;
}

bool stores_halves(const Group& group) { return std::ranges::count(group.views(), DType::f16, &View::dtype) > 0; }

/// For a result that is further from `exact` than rounding usually takes it.
std::string cause_of_error(const Group& group, const Operands& operands, const Tensor& got, const Tensor& exact,
                           const Bindings& sizes, const Reading& reading) {
  if (!is_finite(got)) {
    const auto is_huge = [](const Tensor& each) { return largest_magnitude(each) > largest_f16; };
    const auto holds_huge = [&](const auto& operand) { return is_huge(operand.second); };
    Group bare = group;  // A kernel may round its sums before the epilogue.
    bare.epilogue = Expr::identity(group.result_dtype());
    Operands same;
    const std::vector<const View*> views = group.views();
    for (size_t i = 0; i < views.size(); ++i) {
      if (operands.contains(views[i])) same.emplace(bare.views()[i], operands.at(views[i]));
    }
    if (stores_halves(group) &&
        (is_huge(exact) || std::ranges::any_of(operands, holds_huge) || is_huge(exact_result(bare, same, sizes)))) {
      return "fp16_overflow";
    }
    if (!is_finite(exact.converted(got.dtype()))) return "not_finite";
  }
  if (got.dtype() == DType::f16 && reading.magnitude < least_normal_f16) return "fp16_underflow";
  if (chooses(group.op) && group.epilogue.is_identity()) return "wrong_kernel";

  Operands moved;
  for (const auto& [view, operand] : operands) moved.emplace(view, shaken(operand, reading.allowance, moved.size()));
  const double by_operands = distance(exact_result(group, moved, sizes), exact);
  const double by_epilogue = largest_magnitude(exact_result(group, operands, sizes, true)) / reading.magnitude;
  return reading.made <= 2 * by_operands || reading.made <= by_epilogue ? "ill_conditioned" : "wrong_kernel";
}

}  // namespace

double unit_rounding(DType dtype) {
  if (dtype == DType::f16) return 0x1p-11;
  if (is_byte(dtype)) return 0x1p-8;
  return dtype == DType::bf16 ? 0x1p-8 : 0x1p-24;
}

Examiner::Operands Examiner::operands_of(const runtime::ObservedStep& step) const {
  Operands operands;
  const auto add = [&](const Group& link) {
    for (size_t i = 0; i < link.input_count(); ++i) {
      const View& view = link.input(i);
      const Buffer& buffer = schedule_.buffers[view.buffer];
      if (step.group.writer_of(view) != nullptr) continue;
      if (buffer.role != Buffer::Role::constant) {
        operands.emplace(&view, step.read(view).converted(computed_as(view.dtype)));
        continue;
      }
      const Tensor stored = buffer.constant.converted(view.dtype);
      const Strided from = runtime::resolve(view, static_cast<std::byte*>(stored.strided().data), step.arguments.sizes);
      copy_elements(from, operands.emplace(&view, Tensor(computed_as(view.dtype), from.shape)).first->second.strided());
    }
  };
  std::ranges::for_each(step.group.earlier, add);
  add(step.group);
  return operands;
}

double Examiner::allowance_for(const Group& group) const {
  double allowance = allowance_in_fp32;
  for (const View* view : group.views()) {
    if (is_floating(view->dtype)) allowance = std::max(allowance, roundings_in_half * unit_rounding(view->dtype));
  }
  const bool in_tf32 = on_gpu_ && group.precision != Precision::fp32;
  return in_tf32 ? std::max(allowance, roundings_in_half * unit_rounding(DType::f16)) : allowance;
}

void Examiner::compare_with_truth(const Group& group, const Tensor& got, const Tensor& exact, const Bindings& sizes,
                                  Reading& reading) const {
  reading.inherited = reading.operand_error;
  reading.error = std::max(reading.inherited, reading.made);
  for (const Holding& holding : group.holdings) {
    const auto truth = truth_.tensors.find(holding.names.back());
    if (truth == truth_.tensors.end()) continue;
    const Tensor ours = runtime::tensor_of(holding, got, sizes);
    if (ours.shape() != truth->second.shape() && schedule_.slicing) continue;
    const double error = distance(ours, as_numbers(group, truth->second));
    if (!reading.tensor.empty() && error <= reading.error) continue;
    Holding wide = holding;
    for (View& view : wide.views) view.dtype = exact.dtype();
    reading.tensor = truth->first;
    reading.shape = ours.shape();
    reading.error = error;
    reading.inherited = distance(runtime::tensor_of(wide, exact, sizes), as_numbers(group, truth->second));
  }
}

void Examiner::see(const runtime::ObservedStep& step) {
  const Group& group = step.group;
  const Bindings& sizes = step.arguments.sizes;
  const Tensor got = step.read(group.output);
  Reading reading{.origin = group.origin, .kernel = step.kernel, .dtype = got.dtype(), .shape = got.shape()};
  reading.allowance = allowance_for(group);
  reading.chooses = chooses(group.op) || std::holds_alternative<Suppress>(group.op);
  for (const View* view : group.views()) {
    if (view != &group.output) reading.operand_error = std::max(reading.operand_error, buffer_errors_[view->buffer]);
  }

  const bool is_plugin = std::holds_alternative<Plugin>(group.op);
  const Operands operands = is_plugin ? Operands() : operands_of(step);
  const Tensor exact = is_plugin ? got : exact_result(group, operands, sizes);
  reading.magnitude = largest_magnitude(exact);
  reading.made = distance(got, as_numbers(group, exact));
  reading.multiplies_bytes = group.multiplies_bytes();
  reading.quantizes = group.quantizes();
  // A value near the middle of two steps may go to either.
  if (reading.quantizes) reading.allowance = std::max(reading.allowance, 1.5 / std::max(reading.magnitude, 1.0));
  if (reading.made > reading.allowance) reading.verdict = cause_of_error(group, operands, got, exact, sizes, reading);
  compare_with_truth(group, got, exact, sizes, reading);

  double& known = buffer_errors_[group.output.buffer];
  known = std::max(known, reading.error);
  const auto [place, fresh] = places_.try_emplace(&group, readings.size());
  if (fresh) return readings.push_back(std::move(reading));
  Reading& former = readings[place->second];
  if (former.verdict.empty() && reading.made > former.made) former = std::move(reading);
}

}  // namespace kiln::diagnose
