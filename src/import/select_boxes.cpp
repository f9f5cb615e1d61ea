#include "import/select_boxes.h"

#include <algorithm>

#include "import/formulas.h"

namespace kiln {
namespace {

/// Below every threshold.
constexpr double no_score = -1;

/// NaN does not pass either.
Value thresholded(Value scores, const BoxSelection& how) {
  return where(scores > how.score_threshold, scores, no_score);
}

Value best_positions(Value scores, const Dim& count) { return scores.graph().add(Sort{count, true}, {scores}); }

/// y[n, i, ...] = x[n, positions[n, i], ...]
Value of_each_image(Value x, Value chosen) { return gather_at(x, {positions(x.graph(), x.dim(0), 0, 2), chosen}); }

/// The rows that pass in any class, and a few more. Few do as a rule, so it pays to read their number back before
/// each class is sorted. The number is rounded up, so that the frames of a video repeat a few recorded programs.
Value candidate_rows(Value detections, const BoxSelection& how) {
  constexpr int64_t step = 128;
  const int64_t boxes = detections.dim(1).value();
  if (boxes <= step) return detections;
  const Value scores = slice(detections, 2, 5, detections.dim(2) - 5);
  const Value best = thresholded(remove_axes(reduce(Reduce::Kind::max, scores, {2}), {2}), how);
  const Value most = reduce(Reduce::Kind::max, sum(cast(best > 0, DType::i64), {1}), {0});
  const Value rounded = clamp((most + (step - 1)) / step * step, step, static_cast<double>(boxes));
  const Dim count = Dim::symbol("candidate_boxes", {step, boxes});
  detections.graph().add(Measure{{count}, {step}}, {reshape(rounded, {1})});
  return of_each_image(detections, best_positions(best, count));
}

}  // namespace

std::vector<Output> select_boxes(Value detections, const BoxSelection& how) {
  Graph& graph = detections.graph();
  const Value rows = candidate_rows(cast(detections, DType::f32), how);
  const Dim count = rows.dim(1);
  const Value centre = slice(rows, 2, 0, 2);
  const Value half = slice(rows, 2, 2, 2) * 0.5;

  // These are [N, classes, count].
  const Value scores = swap_axes(thresholded(slice(rows, 2, 5, rows.dim(2) - 5), how), 1, 2);
  const Value order = best_positions(scores, count);
  const Value sorted =
      gather_at(scores, {positions(graph, scores.dim(0), 0, 3), positions(graph, scores.dim(1), 1, 3), order});
  const Value kept = graph.add(Suppress{}, {concat({centre - half, centre + half}, 2), where(sorted > 0, order, -1),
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
