#include "backend/schedule.h"

#include <numeric>

#include "core/error.h"

namespace kiln {
namespace {

/// As in "const f32[1, 8]*[0, 1]@16". It is made for every view of a schedule, so it is built in place.
std::string view_signature(const View& view) {
  std::string text;
  text.reserve(64);
  text.append(view.constant ? "const " : "").append(name_of(view.dtype)).append("[");
  for (int axis = 0; axis < view.rank(); ++axis) text.append(axis > 0 ? ", " : "").append(view.shape[axis].text());
  text += "]*[";
  for (int axis = 0; axis < view.rank(); ++axis) {
    text.append(axis > 0 ? ", " : "").append(view.shape[axis] == 1 ? "0" : view.strides[axis].text());
  }
  text.append("]@").append(std::to_string(offset_alignment(view)));
  return text;
}

double count(const Shape& shape, const Bindings& sizes) { return static_cast<double>(product(shape).evaluate(sizes)); }

}  // namespace

int64_t offset_alignment(const View& view) {
  return std::gcd<int64_t>(16, view.offset.known_factor() * static_cast<int64_t>(size_of(view.dtype)));
}

DType Group::result_dtype() const {
  const auto* reduce = std::get_if<Reduce>(&op);
  if (const auto* bits = std::get_if<BitCast>(&op)) return computed_as(bits->dtype);
  if (std::holds_alternative<Suppress>(op)) return DType::boolean;
  if (std::holds_alternative<Iota>(op) || std::holds_alternative<Sort>(op) ||
      (reduce != nullptr && reduce->kind >= Reduce::Kind::arg_max)) {
    return DType::i64;
  }
  return computed_as(operands.at(0).dtype);
}

std::string Group::signature() const {
  return strf("{} {}({}) | {} ({}) -> {}", name_of(precision), describe(op), join(operands, ", ", view_signature),
              epilogue.text(), join(extras, ", ", view_signature), view_signature(output));
}

double Group::flops(const Bindings& sizes) const {
  const double outputs = count(output.shape, sizes);
  const auto filter = [&] { return count({operands[1].shape.begin() + 1, operands[1].shape.end()}, sizes); };
  if (std::holds_alternative<MatMul>(op)) return 2 * outputs * count({operands[0].shape.back()}, sizes);
  if (std::holds_alternative<Conv>(op)) return 2 * outputs * filter();
  if (std::holds_alternative<ConvTranspose>(op)) return 2 * count(operands[0].shape, sizes) * filter();
  if (std::holds_alternative<Attention>(op)) {
    return 2 * (count(operands[0].shape, sizes) + outputs) * count({operands[1].shape[2]}, sizes);
  }
  return 0;
}

double Group::bytes(const Bindings& sizes) const {
  const auto touched = [&](const View& view) {
    auto total = static_cast<double>(size_of(view.dtype));
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (view.strides[axis] != 0) total *= static_cast<double>(view.shape[axis].evaluate(sizes));
    }
    return total;
  };
  double total = touched(output);
  for (size_t i = 0; i < input_count(); ++i) {
    const bool table = i == 0 && std::holds_alternative<Gather>(op);
    total += table ? count(output.shape, sizes) * static_cast<double>(size_of(input(i).dtype)) : touched(input(i));
  }
  return total;
}

}  // namespace kiln
