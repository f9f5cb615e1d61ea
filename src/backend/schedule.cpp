#include "backend/schedule.h"

#include <algorithm>
#include <iterator>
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

double View::bytes(const Bindings& sizes) const {
  auto total = static_cast<double>(size_of(dtype));
  for (int axis = 0; axis < rank(); ++axis) {
    if (strides[axis] != 0) total *= static_cast<double>(shape[axis].evaluate(sizes));
  }
  return total;
}

int64_t offset_alignment(const View& view) {
  return std::gcd<int64_t>(16, view.offset.known_factor() * static_cast<int64_t>(size_of(view.dtype)));
}

bool Group::multiplies_bytes() const {
  return (std::holds_alternative<Conv>(op) || std::holds_alternative<MatMul>(op)) &&
         are_byte_factors(operands[0].dtype, operands[1].dtype);
}

bool Group::has_float_sized_sums() const {
  constexpr int64_t most_terms = (1 << 24) / (255 * 128);
  return std::holds_alternative<Conv>(op) && multiplies_bytes() &&
         provably_at_most(product({operands[1].shape.begin() + 1, operands[1].shape.end()}), most_terms);
}

bool Group::quantizes() const {
  return is_byte(output.dtype) && std::ranges::count(epilogue.steps(), Fn::round, &Expr::Step::fn) > 0;
}

DType Group::result_dtype() const {
  if (multiplies_bytes()) return DType::i32;
  const auto* reduce = std::get_if<Reduce>(&op);
  if (const auto* bits = std::get_if<BitCast>(&op)) return computed_as(bits->dtype);
  if (std::holds_alternative<Suppress>(op)) return DType::boolean;
  if (std::holds_alternative<Iota>(op) || std::holds_alternative<Sort>(op) ||
      (reduce != nullptr && reduce->kind >= Reduce::Kind::arg_max)) {
    return DType::i64;
  }
  return computed_as(operands.at(0).dtype);
}

std::vector<const View*> Group::views() const {
  std::vector<const View*> all;
  for (size_t i = 0; i < input_count(); ++i) all.push_back(&input(i));
  all.push_back(&output);
  for (const View& view : more_outputs) all.push_back(&view);
  for (const Group& group : earlier) std::ranges::copy(group.views(), std::back_inserter(all));
  return all;
}

const Group* Group::writer_of(const View& view) const {
  const auto found = std::ranges::find(earlier, view.buffer, [](const Group& group) { return group.output.buffer; });
  return found == earlier.end() ? nullptr : &*found;
}

std::vector<Group> Group::links() const {
  std::vector<Group> all = earlier;
  all.push_back(*this);
  all.back().earlier.clear();
  return all;
}

std::string Group::signature() const {
  std::string text =
      strf("{} {}({}) | {} ({}) -> {}", name_of(precision), describe(op), join(operands, ", ", view_signature),
           epilogue.text(), join(extras, ", ", view_signature), view_signature(output));
  if (earlier.empty()) return text;
  for (const Group& group : earlier)
    text += strf(" after {}{}", group.transient ? "transient " : "", group.signature());
  for (const View* view : views()) {
    const Group* writer = writer_of(*view);
    text += writer == nullptr ? " -" : strf(" {}+{}", writer - earlier.data(), view->offset.text());
  }
  return text;
}

double Group::flops(const Bindings& sizes) const {
  if (!earlier.empty()) {
    double total = 0;
    for (const Group& link : links()) total += link.flops(sizes);
    return total;
  }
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
  double total = output.bytes(sizes);
  for (size_t i = 0; i < input_count(); ++i) {
    const bool table = i == 0 && std::holds_alternative<Gather>(op);
    total += table ? count(output.shape, sizes) * static_cast<double>(size_of(input(i).dtype)) : input(i).bytes(sizes);
  }
  for (const Group& group : earlier) total += group.bytes(sizes) + (group.transient ? 0 : group.output.bytes(sizes));
  if (earlier.empty()) return total;
  for (const View* view : views()) total -= writer_of(*view) != nullptr ? view->bytes(sizes) : 0;
  return total;
}

}  // namespace kiln
