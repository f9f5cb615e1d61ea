#include "reference/formula.h"

#include <cmath>
#include <limits>
#include <unordered_map>
#include <utility>

#include "core/error.h"
#include "reference/parallel.h"

namespace kiln::reference {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

int64_t ravel(const Ints& index, const Ints& shape) {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) position = position * shape[axis] + index[axis];
  return position;
}

/// The elements that differ from one another only along some axes.
class Lane {
 public:
  Lane(const Operand& x, const Ints& axes) : x_(x), axes_(axes) {
    Ints sizes;
    for (const int64_t axis : axes) sizes.push_back(x.size(axis));
    if (element_count(sizes) == 0) return;
    Ints index(axes.size());
    do {
      int64_t offset = 0;
      for (size_t i = 0; i < axes.size(); ++i) offset += index[i] * x.stride(axes[i]);
      offsets.push_back(offset);
    } while (advance(index, sizes));
  }

  /// The offset of the first element of the lane through `index`.
  int64_t start(const Ints& index) const {
    int64_t offset = x_.offset(index);
    for (const int64_t axis : axes_) offset -= index[axis] * x_.stride(axis);
    return offset;
  }

  Ints offsets;  ///< From the start.

 private:
  Operand x_;
  Ints axes_;
};

/// Softmax and Norm both give `finish(x, shift, scale)`, with two numbers that are found once for each lane.
struct Statistics {
  double shift = 0;
  double scale = 0;
};

Formula by_lanes(const Operand& x, const Ints& axes, std::function<Statistics(const std::vector<double>&)> measure,
                 double (*finish)(double, Statistics)) {
  return {DType::f64, [x, finish, measure = std::move(measure), lane = Lane(x, axes), values = std::vector<double>(),
                       known = std::unordered_map<int64_t, Statistics>()](const Ints& index) mutable {
            const int64_t start = lane.start(index);
            const auto [entry, fresh] = known.try_emplace(start);
            if (fresh) {
              values.clear();
              for (const int64_t offset : lane.offsets) values.push_back(x.real(start + offset));
              entry->second = measure(values);
            }
            return Scalar{finish(x.real(x.offset(index)), entry->second)};
          }};
}

Statistics softmax_statistics(const std::vector<double>& values) {
  Statistics lane{-infinity, 0};
  for (const double value : values) lane.shift = std::max(lane.shift, value);
  for (const double value : values) lane.scale += std::exp(value - lane.shift);
  return lane;
}

/// Its scale is the total less the 1 of one peak, so that small terms keep their digits.
Statistics log_softmax_statistics(const std::vector<double>& values) {
  Statistics lane{softmax_statistics(values).shift, 0};
  bool skipped = false;
  for (const double value : values) {
    if (value - lane.shift != 0 || std::exchange(skipped, true)) lane.scale += std::exp(value - lane.shift);
  }
  return lane;
}

double probability(double x, Statistics lane) { return std::exp(x - lane.shift) / lane.scale; }
double log_probability(double x, Statistics lane) { return x - lane.shift - std::log1p(lane.scale); }

struct Formulas {
  const Operands& in;
  const Ints& shape;
  const Bindings& sizes;

  Formula operator()(const Input& op) const { fail("input \"{}\" has no value", op.tensor); }

  Formula operator()(const Constant& op) const {
    return {op.dtype, [kept = op.value, x = Operand(op.value.strided())](const Ints& index) { return x.at(index); }};
  }

  Formula operator()(const Sizes& op) const {
    return {op.dtype, [op, values = kiln::evaluate(op.values, sizes)](const Ints& index) {
              return Scalar{.integer = wrapped(values[ravel(index, op.shape)], op.dtype)};
            }};
  }

  Formula operator()(const Iota& op) const {
    return {DType::i64, [start = op.start.evaluate(sizes), step = op.step.evaluate(sizes)](const Ints& index) {
              return Scalar{.integer = start + index[0] * step};
            }};
  }

  Formula operator()(const Identity& /*op*/) const {
    return {in[0].dtype(), [x = in[0]](const Ints& index) { return x.at(index); }};
  }

  Formula operator()(const Map& op) const {
    return {op.expr.dtype(), [in = in, calculate = Calculator(op.expr),
                              values = std::vector<Scalar>(in.size())](const Ints& index) mutable {
              for (size_t i = 0; i < in.size(); ++i) values[i] = in[i].at(index);
              return calculate(values);
            }};
  }

  Formula operator()(const BitCast& op) const {
    ensure(size_of(in[0].dtype()) == size_of(op.dtype), "a BitCast got its operand in another type");
    return {op.dtype, [x = in[0].as(op.dtype)](const Ints& index) { return x.at(index); }};
  }

  Formula operator()(const Reindex& op) const {
    return {in[0].dtype(), [op, x = in[0], start = kiln::evaluate(op.start, sizes)](const Ints& index) {
              int64_t offset = 0;
              for (size_t axis = 0; axis < start.size(); ++axis) {
                const int64_t moved = op.follows[axis] < 0 ? 0 : op.step[axis] * index[op.follows[axis]];
                offset += (start[axis] + moved) * x.stride(axis);
              }
              return x.at(offset);
            }};
  }

  Formula operator()(const Reshape& /*op*/) const {
    return {in[0].dtype(), [x = in[0], shape = shape, source = in[0].shape()](const Ints& index) mutable {
              unravel(ravel(index, shape), x.shape(), source);
              return x.at(source);
            }};
  }

  Formula operator()(const Concat& op) const {
    return {in[0].dtype(), [in = in, axis = op.axis](const Ints& index) {
              int64_t position = index[axis];
              const Operand* part = in.data();
              for (; position >= part->size(axis); ++part) position -= part->size(axis);
              return part->at(part->line(index, axis) + position * part->stride(axis));
            }};
  }

  Formula operator()(const Gather& op) const {
    return {in[0].dtype(), [data = in[0], indices = in[1], axis = static_cast<size_t>(op.axis)](const Ints& index) {
              const size_t rank = indices.shape().size();
              int64_t offset = 0;
              for (size_t i = 0; i < rank; ++i) offset += index[axis + i] * indices.stride(i);
              int64_t position = indices.at(offset).integer;
              if (position < 0) position += data.size(axis);
              if (position < 0 || position >= data.size(axis)) return Scalar{};
              offset = position * data.stride(axis);
              for (size_t i = 0; i < data.shape().size(); ++i) {
                if (i != axis) offset += index[i < axis ? i : i + rank - 1] * data.stride(i);
              }
              return data.at(offset);
            }};
  }

  Formula operator()(const Reduce& op) const {
    using Kind = Reduce::Kind;
    if (op.kind >= Kind::arg_max) return position_of_extreme(op);
    const DType dtype = in[0].dtype();
    // An integer mean divides the sum before it wraps.
    const DType wide = is_floating(dtype) || dtype == DType::u64 ? dtype : DType::i64;
    Fn fn = Fn::add;
    Scalar first;
    if (op.kind == Kind::product) {
      fn = Fn::mul;
      first = {1, 1};
    } else if (op.kind >= Kind::max) {
      fn = op.kind == Kind::max ? Fn::max : Fn::min;
      first = extreme(fn, dtype);
    }
    return {dtype, [=, x = in[0], lane = Lane(in[0], op.axes), mean = op.kind == Kind::mean](const Ints& index) {
              const int64_t start = lane.start(index);
              const int64_t count = std::ssize(lane.offsets);
              Scalar total = first;
              for (const int64_t offset : lane.offsets) total = compute(fn, wide, total, x.at(start + offset));
              if (mean) total = compute(Fn::div, wide, total, {static_cast<double>(count), count});
              return is_floating(dtype) ? total : convert(total, wide, dtype);
            }};
  }

  Formula position_of_extreme(const Reduce& op) const {
    return {DType::i64, [x = in[0], axis = op.axes[0], greatest = op.kind == Reduce::Kind::arg_max](const Ints& index) {
              const auto element = [&, start = x.line(index, axis)](int64_t i) {
                return x.at(start + i * x.stride(axis));
              };
              int64_t best = 0;
              for (int64_t i = 0; i < x.size(axis); ++i) {
                if (std::isnan(element(i).real)) return Scalar{.integer = i};
                const Scalar wins =
                    compute(Fn::less, x.dtype(), element(greatest ? best : i), element(greatest ? i : best));
                if (wins.integer != 0) best = i;
              }
              return Scalar{.integer = best};
            }};
  }

  Formula operator()(const Softmax& op) const {
    if (op.logarithm) return by_lanes(in[0], {op.axis}, log_softmax_statistics, log_probability);
    return by_lanes(in[0], {op.axis}, softmax_statistics, probability);
  }

  Formula operator()(const Norm& op) const {
    const auto measure = [op](const std::vector<double>& values) {
      const auto count = static_cast<double>(values.size());
      double sum = 0;
      for (const double value : values) sum += value;
      const double mean = op.centred ? sum / count : 0;
      double squares = 0;
      for (const double value : values) squares += (value - mean) * (value - mean);
      return Statistics{mean, std::sqrt(squares / count + op.epsilon)};
    };
    return by_lanes(in[0], op.axes, measure, [](double x, Statistics lane) { return (x - lane.shift) / lane.scale; });
  }

  Formula operator()(const MatMul& /*op*/) const {
    const DType dtype = are_byte_factors(in[0].dtype(), in[1].dtype()) ? DType::i32 : in[0].dtype();
    return {dtype, [dtype, a = in[0], b = in[1], last = shape.size() - 1](const Ints& index) {
              int64_t left = a.line(index, last);
              int64_t right = b.line(index, last - 1);
              double real = 0;
              uint64_t bits = 0;
              for (int64_t k = 0; k < a.size(last); ++k, left += a.stride(last), right += b.stride(last - 1)) {
                if (is_floating(a.dtype())) {
                  real += a.real(left) * b.real(right);
                } else {
                  bits += static_cast<uint64_t>(a.at(left).integer) * static_cast<uint64_t>(b.at(right).integer);
                }
              }
              return Scalar{real, wrapped(bits, dtype)};
            }};
  }

  Formula operator()(const Attention& op) const {
    return {DType::f64, [in = in, shape = shape, scale = op.scale, weights = std::vector<double>(in[1].size(2)),
                         known_row = int64_t{-1}](const Ints& index) mutable {
              const Operand& q = in[0];
              const Operand& k = in[1];
              const Operand& v = in[2];
              if (const int64_t row = ravel(index, shape) / shape[3]; row != known_row) {
                known_row = row;
                const int64_t query = q.line(index, 3);
                for (int64_t t = 0; t < k.size(2); ++t) {
                  const int64_t key = index[0] * k.stride(0) + index[1] * k.stride(1) + t * k.stride(2);
                  double dot = 0;
                  for (int64_t d = 0; d < q.size(3); ++d) {
                    dot += q.real(query + d * q.stride(3)) * k.real(key + d * k.stride(3));
                  }
                  weights[t] =
                      scale * dot + (in.size() > 3 ? in[3].real(in[3].line(index, 3) + t * in[3].stride(3)) : 0);
                }
                const Statistics lane = softmax_statistics(weights);
                for (double& weight : weights) weight = probability(weight, lane);
              }
              const int64_t column = v.line(index, 2);
              double total = 0;
              for (int64_t t = 0; t < k.size(2); ++t) total += weights[t] * v.real(column + t * v.stride(2));
              return Scalar{total};
            }};
  }

  Formula operator()(const Stretch& /*op*/) const { return (*this)(Identity{}); }

  Formula operator()(const Seed& /*op*/) const { fail_internal("only a run can evaluate a Seed"); }
  Formula operator()(const Measure& /*op*/) const { fail_internal("only a run can evaluate a Measure"); }
  Formula operator()(const If& /*op*/) const { fail_internal("only a run can evaluate an If"); }
  Formula operator()(const Loop& /*op*/) const { fail_internal("only a run can evaluate a Loop"); }
  Formula operator()(const Plugin& /*op*/) const { fail_internal("only a run can evaluate a Plugin"); }
  Formula operator()(const Result& /*op*/) const { fail_internal("only a run can evaluate a Result"); }

  Formula operator()(const Conv& op) const { return formula(op, in, sizes); }
  Formula operator()(const ConvTranspose& op) const { return formula(op, in, sizes); }
  Formula operator()(const Pool& op) const { return formula(op, in, sizes); }
  Formula operator()(const Resize& op) const { return formula(op, in, sizes); }
  Formula operator()(const RoiAlign& op) const { return formula(op, in); }
  Formula operator()(const Scatter& op) const { return formula(op, in); }
  Formula operator()(const Sort& op) const { return formula(op, in); }
  Formula operator()(const Suppress& op) const { return formula(op, in); }
  Formula operator()(const Accumulate& op) const { return formula(op, in); }
};

}  // namespace

Operand::Operand(const Strided& view) : view_(view) {
  for (size_t axis = 0; axis < view_.shape.size(); ++axis) {
    if (size(axis) == 1) view_.strides.at(axis) = 0;
  }
}

Scalar Operand::at(int64_t offset) const {
  switch (dtype()) {
    case DType::boolean: return {.integer = load<uint8_t>(offset) != 0 ? 1 : 0};
    case DType::i8: return {.integer = load<int8_t>(offset)};
    case DType::i16: return {.integer = load<int16_t>(offset)};
    case DType::i32: return {.integer = load<int32_t>(offset)};
    case DType::u8: return {.integer = load<uint8_t>(offset)};
    case DType::u16: return {.integer = load<uint16_t>(offset)};
    case DType::u32: return {.integer = load<uint32_t>(offset)};
    case DType::i64:
    case DType::u64: return {.integer = load<int64_t>(offset)};
    case DType::f16: return {from_f16(load<uint16_t>(offset))};
    case DType::bf16: return {from_bf16(load<uint16_t>(offset))};
    case DType::f32: return {load<float>(offset)};
    case DType::f64: return {load<double>(offset)};
  }
  fail_internal("unknown element type");
}

Formula formula(const Op& op, const Operands& in, const Ints& shape, const Bindings& sizes) {
  return std::visit(Formulas{in, shape, sizes}, op);
}

Scalar extreme(Fn max_or_min, DType dtype) {
  const Scalar bound{max_or_min == Fn::max ? -infinity : infinity};
  return dtype == DType::boolean ? Scalar{.integer = bound.real > 0 ? 1 : 0} : convert(bound, DType::f64, dtype);
}

bool advance(Ints& index, const Ints& shape) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

void unravel(int64_t position, const Ints& shape, Ints& index) {
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) index[axis] = position % shape[axis];
}

Tensor tabulate(const Formula& formula, DType dtype, const Ints& shape, const Ints* positions) {
  const bool floating = is_floating(formula.dtype);
  const DType whole = formula.dtype == DType::u64 ? DType::u64 : DType::i64;
  Tensor exact(floating ? DType::f64 : whole, positions != nullptr ? Ints{std::ssize(*positions)} : shape);
  const std::span<double> reals = exact.mutable_values<double>();
  const std::span<int64_t> integers = exact.mutable_values<int64_t>();
  const int64_t count = element_count(shape);
  constexpr int64_t usual_cost = 32;
  in_parallel(exact.count(), usual_cost, [&](int64_t first, int64_t end) {
    const Formula own = formula;  // NOLINT(performance-unnecessary-copy-initialization): a formula has state.
    Ints index(shape.size());
    if (first > 0 && positions == nullptr) unravel(first, shape, index);
    for (int64_t i = first; i < end; ++i, advance(index, shape)) {
      if (positions != nullptr) {
        ensure((*positions)[i] >= 0 && (*positions)[i] < count, "a sample lies outside the result");
        unravel((*positions)[i], shape, index);
      }
      const Scalar value = own.at(index);
      if (floating) {
        reals[i] = value.real;
      } else {
        integers[i] = value.integer;
      }
    }
  });
  return exact.converted(dtype);
}

}  // namespace kiln::reference
