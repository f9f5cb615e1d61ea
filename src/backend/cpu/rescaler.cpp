#include "backend/cpu/rescaler.h"

#include <cmath>

#include "backend/cpu/chain.h"

namespace kiln::cpu {
namespace {

using Step = Expr::Step;

/// Fills in a `Rescaling` with as many steps of an epilogue as it has room for.
class RescalingReader {
 public:
  RescalingReader(const Destination& destination, const Ints& row_axes, int64_t column_axis)
      : chain(destination.expr), destination_(destination), row_axes_(row_axes), column_axis_(column_axis) {}

  /// False if the sums do not become floats.
  bool read_floats() {
    chain.take(Fn::add, [&](const Step& step) { return read_offsets(step); }, DType::i32);
    if (!chain.take(Fn::cast, DType::f32)) return false;
    chain.take(Fn::mul, [&](const Step& step) { return read(step, how.scale); });
    chain.take(Fn::add, [&](const Step& step) { return read(step, how.bias); });
    chain.take_finish(how.finish, [&](const Step& step) { return read_addend(step); });
    return true;
  }

  /// Takes all that is left, if that only stores floats or rounds them to bytes.
  bool read_output() {
    const DType dtype = destination_.out.dtype;
    const std::optional<Patch> out = as_rows(destination_.out, dtype, row_axes_, column_axis_);
    Rescaling whole = how;
    Chain rest = chain;
    if (is_byte(dtype)) {
      const auto factor = [&](const Step& step) { return read(step, whole.factor); };
      whole.divides = !rest.take(Fn::mul, factor) && rest.take(Fn::div, factor);
      if (!rest.take(Fn::round, DType::f32)) return false;
      rest.take(Fn::add, [&](const Step& step) { return read_zero_point(step, whole.zero); });
      if (!rest.take(Fn::cast, dtype)) return false;
    }
    if (!out || !rest.is_complete() || (!is_byte(dtype) && dtype != DType::f32)) return false;
    how = whole;
    how.dtype = dtype;
    how.out = out->data;
    how.out_stride = out->row_stride;
    return true;
  }

  Chain chain;
  Rescaling how;

 private:
  const Step& operand(const Step& step, int number) const { return destination_.expr.steps()[step.args.at(number)]; }

  const Strided* extra(const Step& step) const {
    return step.fn == Fn::input && step.integer > 0 ? &destination_.extras[step.integer - 1] : nullptr;
  }

  std::optional<Patch> rows_of(const Step& step, DType dtype) const {
    return extra(step) != nullptr ? as_rows(*extra(step), dtype, row_axes_, column_axis_) : std::nullopt;
  }

  bool read(const Step& step, ByColumn& into) const {
    if (Chain::is_finite(step)) {
      into = {static_cast<float>(step.real)};
      return true;
    }
    const Strided* view = extra(step);
    if (view == nullptr || view->dtype != DType::f32) return false;
    const Walk rows({*view}, row_axes_);
    const int64_t stride = Walk({*view}, {column_axis_}).step(0);
    if (!rows.is_one_run() || rows.step(0) != 0 || (stride != 0 && stride != 1)) return false;
    into = {0, static_cast<const float*>(view->data), stride};
    return true;
  }

  static bool read_zero_point(const Step& step, float& into) {
    if (step.fn != Fn::constant || !(std::abs(step.real) < 256) || step.real != std::round(step.real)) return false;
    into = static_cast<float>(step.real);
    return true;
  }

  bool read_offsets(const Step& step) {
    const std::optional<Patch> rows = rows_of(step, DType::i32);
    if (!rows || rows->row_stride != 0) return false;
    how.offsets = static_cast<const int32_t*>(rows->data);
    return true;
  }

  bool read_addend(const Step& step) {
    Rescaling with = how;
    const Step* steps = step.fn == Fn::mul && read(operand(step, 1), with.addend_scale) ? &operand(step, 0) : &step;
    if (const std::optional<Patch> rows = rows_of(*steps, DType::f32)) {
      how = with;
      how.finish.addend = {static_cast<const float*>(rows->data), rows->row_stride};
      return true;
    }
    if (steps->fn == Fn::sub && read_zero_point(operand(*steps, 1), with.addend_zero)) steps = &operand(*steps, 0);
    if (steps->fn != Fn::cast || !is_byte(operand(*steps, 0).dtype)) return false;
    const std::optional<Patch> rows = rows_of(operand(*steps, 0), operand(*steps, 0).dtype);
    if (!rows) return false;
    how = with;
    how.addend = static_cast<const uint8_t*>(rows->data);
    how.addend_stride = rows->row_stride;
    how.addend_is_signed = rows->dtype == DType::i8;
    return true;
  }

  const Destination& destination_;
  const Ints& row_axes_;
  int64_t column_axis_;
};

}  // namespace

Rescaler::Rescaler(const Simd& simd, const Destination& destination, const Ints& row_axes, int64_t column_axis)
    : simd_(&simd) {
  RescalingReader reader(destination, row_axes, column_axis);
  const bool rescales = reader.read_floats();
  if (!rescales || !reader.read_output()) {
    const Destination rest{rescales ? reader.chain.rest() : destination.expr, destination.extras, destination.out};
    rest_.emplace(simd, rest, row_axes, Ints{column_axis});
  }
  if (rescales) first_steps_ = reader.how;
}

void Rescaler::write(Patch sums, int64_t row, int64_t rows, int64_t column, int64_t columns, Workspace& workspace,
                     int64_t row_step) const {
  sums.dtype = first_steps_ ? DType::f32 : DType::i32;
  if (first_steps_) {
    Rescaling how = *first_steps_;
    const auto move = [&](auto*& data, int64_t& stride, int64_t size = 1) {
      if (data != nullptr) data += (row * stride + column) * size;
      stride *= row_step;
    };
    for (ByColumn* numbers : {&how.scale, &how.bias, &how.addend_scale, &how.factor})
      numbers->data += column * numbers->step;
    if (how.offsets != nullptr) how.offsets += column;
    move(how.finish.addend.data, how.finish.addend.stride);
    move(how.addend, how.addend_stride);
    auto* out = static_cast<std::byte*>(how.out);
    move(out, how.out_stride, is_byte(how.dtype) ? 1 : 4);
    how.out = rest_ ? sums.data : out;
    if (rest_) how.out_stride = sums.row_stride;
    simd_->rescale(how, {static_cast<const float*>(sums.data), sums.row_stride}, rows, columns);
  }
  if (rest_) rest_->write(sums, row, rows, column, columns, workspace, row_step);
}

}  // namespace kiln::cpu
