#include "backend/cpu/epilogue.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/chain.h"
#include "backend/cpu/rescaler.h"

namespace kiln::cpu {
namespace {

std::vector<Strided> views_of(const Destination& destination) {
  std::vector<Strided> views{destination.out};
  views.insert(views.end(), destination.extras.begin(), destination.extras.end());
  return views;
}

}  // namespace

Destination store_in(const Strided& out) { return {Expr::identity(out.dtype), {}, out}; }

Epilogue::Epilogue(const Simd& simd, const Destination& destination, const Ints& row_axes, const Ints& column_axes)
    : evaluator_(simd, destination.expr),
      views_(views_of(destination)),
      rows_(views_, row_axes),
      columns_(views_, column_axes) {}

void Epilogue::write(Patch result, int64_t row, int64_t rows, int64_t column, int64_t columns, Workspace& workspace,
                     int64_t row_step) const {
  auto* patches = workspace.get<Patch>(Workspace::Use::patches, std::ssize(views_));
  while (rows > 0) {
    const int64_t run = std::min(rows, rows_.run_from(row));
    for (size_t i = 0; i < views_.size(); ++i) {
      const Patch whole{views_[i].data, views_[i].dtype, rows_.step(i) * row_step, columns_.step(i)};
      patches[i] = whole.moved(rows_.offset(i, row) + column * whole.column_stride);
    }
    const Patch out = std::exchange(patches[0], result);
    evaluator_.run({patches, views_.size()}, out, run, columns, workspace);
    result = result.at(run, 0);
    row += run;
    rows -= run;
  }
}

FusedEpilogue::FusedEpilogue(const Simd& simd, const Destination& destination, const Ints& row_axes,
                             int64_t column_axis, Words words) {
  if (words != Words::floats) {
    rescaler_ = std::make_shared<const Rescaler>(simd, destination, row_axes, column_axis);
    return;
  }
  out_ = as_rows(destination.out, DType::f32, row_axes, column_axis);
  const auto extra = [&](const Expr::Step& step) -> std::optional<Rows> {
    if (step.fn != Fn::input || step.integer == 0) return std::nullopt;
    const std::optional<Patch> rows = as_rows(destination.extras[step.integer - 1], DType::f32, row_axes, column_axis);
    if (!rows) return std::nullopt;
    return Rows{static_cast<const float*>(rows->data), rows->row_stride};
  };
  const auto bias = [&](const Expr::Step& step) {
    const std::optional<Rows> rows = extra(step);
    if (rows && rows->stride == 0) finish_.bias = rows->data;
    return rows && rows->stride == 0;
  };
  const auto addend = [&](const Expr::Step& step) {
    finish_.addend = extra(step).value_or(Rows{});
    return extra(step).has_value();
  };

  Chain chain(destination.expr);
  chain.take(Fn::add, bias);
  chain.take_finish(finish_, addend);
  const Destination rest{chain.rest(), destination.extras, destination.out};
  if (!out_ || !rest.expr.is_identity()) rest_.emplace(simd, rest, row_axes, Ints{column_axis});
}

void FusedEpilogue::complete(Patch stored, int64_t row, int64_t rows, int64_t column, int64_t columns,
                             Workspace& workspace, int64_t row_step) const {
  if (rescaler_) rescaler_->write(stored, row, rows, column, columns, workspace, row_step);
  if (rest_) rest_->write(stored, row, rows, column, columns, workspace, row_step);
}

Finish FusedEpilogue::finish_at(int64_t row, int64_t column) const {
  Finish finish = finish_;
  if (finish.bias != nullptr) finish.bias += column;
  if (finish.addend.data != nullptr) finish.addend.data += row * finish.addend.stride + column;
  return finish;
}

}  // namespace kiln::cpu
