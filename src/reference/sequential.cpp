// Operators whose elements depend on those before them. Each works out a whole line when it is first asked for.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "reference/formula.h"

namespace kiln::reference {
namespace {

using Line = std::vector<Scalar>;

/// `make` gives the line along `axis` through an index.
Formula by_lines(DType dtype, size_t axis, const Ints& shape, std::function<Line(const Ints&)> make) {
  return {dtype, [=, make = std::move(make), known = std::unordered_map<int64_t, Line>()](const Ints& index) mutable {
            int64_t number = 0;
            for (size_t other = 0; other < shape.size(); ++other) {
              if (other != axis) number = number * shape[other] + index[other];
            }
            const auto [entry, fresh] = known.try_emplace(number);
            if (fresh) entry->second = make(index);
            return entry->second[index[axis]];
          }};
}

Line line_of(const Operand& x, const Ints& index, size_t axis) {
  Line line(x.size(axis));
  for (int64_t i = 0; i < x.size(axis); ++i) line[i] = x.at(x.line(index, axis) + i * x.stride(axis));
  return line;
}

double log_add_exp(double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return a + b;
  const auto [less, more] = std::minmax(a, b);
  return std::isinf(more) ? more : more + std::log1p(std::exp(less - more));
}

using Corners = std::array<float, 4>;

/// In FP32, since that decides which way a ratio on the threshold goes.
bool overlaps(const Corners& a, const Corners& b, float threshold) {
  const float height = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const float width = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  const float shared = height * width;
  const auto area = [](const Corners& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  return height > 0 && shared > 0 && shared / (area(a) + area(b) - shared) > threshold;
}

}  // namespace

Formula formula(const Scatter& op, const Operands& in) {
  std::unordered_map<int64_t, Ints> updates_of;
  for (int64_t k = 0; k < in[1].size(0); ++k) updates_of[in[1].at(k * in[1].stride(0)).integer].push_back(k);
  constexpr std::array functions{Fn::input, Fn::add, Fn::mul, Fn::max, Fn::min};
  Fn fn = functions.at(static_cast<size_t>(op.kind));
  if (fn == Fn::add && in[0].dtype() == DType::boolean) fn = Fn::max;
  return {in[0].dtype(), [fn, data = in[0], updates = in[2], updates_of = std::move(updates_of)](const Ints& index) {
            Scalar value = data.at(index);
            const auto found = updates_of.find(index[0]);
            if (found == updates_of.end()) return value;
            for (const int64_t k : found->second) {
              const Scalar update = updates.at(k * updates.stride(0) + index[1] * updates.stride(1));
              value = fn == Fn::input ? update : compute(fn, data.dtype(), value, update);
            }
            return value;
          }};
}

Formula formula(const Sort& op, const Operands& in) {
  const size_t axis = in[0].shape().size() - 1;
  return by_lines(DType::i64, axis, in[0].shape(), [x = in[0], axis, descending = op.descending](const Ints& index) {
    const Line values = line_of(x, index, axis);
    const auto below = [&](Scalar a, Scalar b) {
      return !std::isnan(a.real) && (std::isnan(b.real) || compute(Fn::less, x.dtype(), a, b).integer != 0);
    };
    Line positions(values.size());
    for (int64_t i = 0; i < x.size(axis); ++i) positions[i].integer = i;
    std::ranges::stable_sort(positions, [&](Scalar a, Scalar b) {
      return descending ? below(values[b.integer], values[a.integer]) : below(values[a.integer], values[b.integer]);
    });
    return positions;
  });
}

Formula formula(const Suppress& /*op*/, const Operands& in) {
  return by_lines(DType::boolean, 2, in[1].shape(), [in](const Ints& index) {
    const Operand& boxes = in[0];
    const auto threshold = static_cast<float>(in[2].real(0));
    const int64_t limit = in[3].at(0).integer;
    std::vector<Corners> kept;
    Line line = line_of(in[1], index, 2);
    for (Scalar& entry : line) {
      const int64_t number = entry.integer;
      entry.integer = 0;
      if (number < 0 || number >= boxes.size(1) || std::ssize(kept) >= limit) continue;
      Corners box;
      for (int i = 0; i < 4; ++i) box[i] = static_cast<float>(boxes.at({index[0], number, i}).real);
      if (std::ranges::any_of(kept, [&](const Corners& other) { return overlaps(box, other, threshold); })) continue;
      kept.push_back(box);
      entry.integer = 1;
    }
    return line;
  });
}

Formula formula(const Accumulate& op, const Operands& in) {
  return by_lines(in[0].dtype(), op.axis, in[0].shape(), [op, x = in[0]](const Ints& index) {
    Line line = line_of(x, index, op.axis);
    std::partial_sum(line.begin(), line.end(), line.begin(), [&](Scalar total, Scalar next) {
      if (op.kind == Accumulate::Kind::log_sum_exp) return Scalar{log_add_exp(total.real, next.real)};
      return compute(op.kind == Accumulate::Kind::sum ? Fn::add : Fn::mul, x.dtype(), total, next);
    });
    return line;
  });
}

}  // namespace kiln::reference
