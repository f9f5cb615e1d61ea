// [yolo] and [region]: a grid of logits to rows of centre, size, objectness and class scores. Each step is written for
// whole rows, with what differs between their fields in constants, so that a head is one pass over its logits.
#include <algorithm>
#include <array>

#include "import/darknet/layer.h"

namespace kiln::darknet {
namespace {

constexpr int64_t first_size = 2, objectness = 4, first_class = 5;

/// Width and height, as fractions of the input.
using Anchors = std::vector<std::array<double, 2>>;

/// Those of the `total` that `mask` picks. The cfg gives them on the scale of `like`.
Anchors anchors_of(Section& section, const Ints& mask, int64_t total, Value like) {
  const std::vector<double> sizes = section.reals("anchors");
  if (std::ssize(sizes) < 2 * total) {
    section.refuse("anchors",
                   strf("num={} needs {} numbers, but there are {}; make them agree", total, 2 * total, sizes.size()));
  }
  Anchors anchors;
  for (const int64_t at : mask.empty() ? axes_between(0, total) : mask) {
    if (at < 0 || at >= total) section.refuse("mask", strf("with num={}, give numbers from 0 to {}", total, total - 1));
    anchors.push_back({sizes[2 * at] / like.dim(3).value(), sizes[2 * at + 1] / like.dim(2).value()});
  }
  return anchors;
}

/// [N, H, W, anchors, 5 + classes], which is how a convolution's result lies in memory.
Value cells_of(const Layer& layer, int64_t anchors) {
  const int64_t classes = layer.section.integer("classes", 20);
  const Value x = layer.image();
  if (x.dim(1) != anchors * (first_class + classes)) {
    layer.section.refuse(
        "classes", strf("with {} anchors the layer before needs filters={}, but it gives {} channels; make them agree",
                        anchors, anchors * (first_class + classes), x.dim(1).text()));
  }
  return split_axis(transpose(x, {0, 2, 3, 1}), 3, {anchors, first_class + classes});
}

/// A constant that varies along the fields and one more axis of `cells`.
template <class Function>
Value field_table(Value cells, int64_t axis, const Function& at) {
  Ints shape(5, 1);
  shape[axis] = axis == 0 ? 1 : cells.dim(axis).value();
  shape[4] = cells.dim(4).value();
  std::vector<double> values;
  for (int64_t i = 0; i < shape[axis] * shape[4]; ++i) values.push_back(at(i / shape[4], i % shape[4]));
  return constant(cells.graph(), Tensor::of_reals(DType::f32, shape, values));
}

Value in_fields(Value cells, int64_t first, int64_t end) {
  return field_table(cells, 0, [&](int64_t, int64_t field) { return field >= first && field < end; }) > 0.5;
}

/// `cells` have centres within their cell, sizes in anchors, and probabilities. `spread` lets a centre leave its cell.
Value placed(Value cells, const Anchors& anchors, double spread) {
  const std::array<double, 2> grid{static_cast<double>(cells.dim(2).value()),
                                   static_cast<double>(cells.dim(1).value())};
  const Value gain = field_table(cells, 3, [&](int64_t anchor, int64_t field) {
    return field < first_size ? spread / grid[field] : field < objectness ? anchors[anchor][field - first_size] : 1;
  });
  const auto corner = [&](int64_t coordinate) {
    return field_table(cells, 2 - coordinate, [&](int64_t cell, int64_t field) {
      return field == coordinate ? (static_cast<double>(cell) - (spread - 1) / 2) / grid[field] : 0;
    });
  };
  return cells * gain + corner(0) + corner(1);
}

Value logistic(Value x) { return apply(Fn::sigmoid, {x}); }
Value from_logits(Value x) { return where(in_fields(x, first_size, objectness), exp(x), logistic(x)); }

}  // namespace

Value yolo(const Layer& layer) {
  Section& section = layer.section;
  const Ints mask = section.find("mask") != nullptr ? section.integers("mask") : Ints();
  const Anchors anchors = anchors_of(section, mask, section.integer("num", 1), layer.network.input);
  const double spread = section.real("scale_x_y", 1);
  const Value x = cells_of(layer, std::ssize(anchors));
  const Value object = slice(x, 4, objectness, 1);
  // With new coordinates, the layer before has applied the logistic.
  const bool new_coords = section.flag("new_coords");
  const Value cells = new_coords ? where(in_fields(x, first_size, objectness), x * x * 4, x) : from_logits(x);
  const Value presence = where(in_fields(x, first_class, INT64_MAX), new_coords ? object : logistic(object), 1);
  return merge_axes(placed(cells, anchors, spread) * presence, 1, 4);
}

Value region(const Layer& layer) {
  Section& section = layer.section;
  if (section.integer("coords", 4) != 4) section.refuse("coords", "Kiln decodes boxes of 4 coordinates only");
  const Anchors anchors = anchors_of(section, {}, section.integer("num", 1), layer.image());
  const Value x = cells_of(layer, std::ssize(anchors));
  const Value boxes = placed(from_logits(slice(x, 4, 0, first_class)), anchors, 1);
  Value classes = slice(x, 4, first_class, x.dim(4) - first_class);
  if (section.flag("softmax")) classes = x.graph().add(Softmax{4}, {classes});
  Value presence = logistic(slice(x, 4, objectness, 1));
  if (section.integer("classfix", 0, INT32_MIN) == -1) presence = where(scalar(presence, 0.5) <= presence, presence, 0);
  return merge_axes(concat({boxes, classes * presence}, 4), 1, 4);
}

}  // namespace kiln::darknet
