#include "import/select_boxes.h"

#include "import/formulas.h"

namespace kiln {
namespace {

/// Below every threshold.
constexpr double no_score = -1;

Value class_scores(Value rows) { return slice(rows, 2, 5, rows.dim(2) - 5); }
Value best_positions(Value scores, const Dim& count) { return scores.graph().add(Sort{count, true}, {scores}); }

/// y[n, i, ...] = x[n, positions[n, i], ...]
Value of_each_image(Value x, Value chosen) { return gather_at(x, {positions(x.graph(), x.dim(0), 0, 2), chosen}); }

/// The rows that pass in any class, and a few more. Few do as a rule, so it pays to read their number back before
/// each class is sorted. The number is rounded up, so that the frames of a video repeat a few recorded programs.
Value candidate_rows(Value detections, const BoxSelection& how) {
  constexpr int64_t step = 128;
  const int64_t boxes = detections.dim(1).value();
  if (boxes <= step) return detections;
  const Value best = remove_axes(reduce(Reduce::Kind::max, class_scores(detections), {2}), {2});
  // NaN would sort first, so it needs room too.
  const Value may_pass = ~(best <= scalar(best, how.score_threshold));
  const Value most = reduce(Reduce::Kind::max, sum(cast(may_pass, DType::i64), {1}), {0});
  const Value rounded = clamp((most + (step - 1)) / step * step, step, static_cast<double>(boxes));
  const Dim count = Dim::symbol("candidate_boxes", {step, boxes});
  detections.graph().add(Measure{{count}, {step}}, {reshape(rounded, {1})});
  return of_each_image(detections, best_positions(best, count));
}

}  // namespace

std::vector<Output> select_boxes(Value detections, const BoxSelection& how) {
  Graph& graph = detections.graph();
  const Value rows = candidate_rows(cast(detections, DType::f32), how);
  const Dim& count = rows.dim(1);
  const Value halves = constant(graph, Tensor::of_reals(DType::f32, {2, 1}, {-0.5, 0.5}));
  const auto pair = [&](int64_t first) { return insert_axes(slice(rows, 2, first, 2), {2}); };
  const Value corners = merge_axes(pair(0) + pair(2) * halves, 2, 4);

  // These are [N, classes, count].
  const Value order = best_positions(swap_axes(class_scores(rows), 1, 2), count);
  const Value sorted =
      gather_at(rows, {positions(graph, rows.dim(0), 0, 3), order, positions(graph, order.dim(1), 1, 3) + 5});
  const Value kept = graph.add(Suppress{}, {corners, where(sorted > how.score_threshold, order, -1),
                                            scalar(rows, how.nms_threshold), size_scalar(order, how.max_detections)});

  Value survivors = merge_axes(where(kept, sorted, no_score), 1, 3);
  if (!provably_at_most(how.max_detections, survivors.dim(1))) {
    survivors = pad(survivors, 1, 0, how.max_detections, Border::constant, scalar(survivors, no_score));
  }
  const Value top = best_positions(survivors, how.max_detections);
  const Value top_scores = of_each_image(survivors, top);
  const Value real = top_scores > 0;
  const Value boxes = of_each_image(slice(rows, 2, 0, 4), of_each_image(merge_axes(order, 1, 3), top));
  return {{"boxes", where(insert_axes(real, {2}), boxes, 0)},
          {"scores", where(real, top_scores, 0)},
          {"classes", cast(where(real, top / size_scalar(top, count), -1), DType::i32)},
          {"count", remove_axes(sum(cast(real, DType::i32), {1}), {1})}};
}

}  // namespace kiln
