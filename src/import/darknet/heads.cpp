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

/// A constant that broadcasts to `cells` and varies along `axes`. `at` is given each position in row-major order.
template <class Function>
Value table_along(Value cells, const Ints& axes, const Function& at) {
  Ints shape(cells.rank(), 1);
  for (const int64_t axis : axes) shape[axis] = cells.dim(axis).value();
  std::vector<double> values(element_count(shape));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = at(i);
  return constant(cells.graph(), Tensor::of_reals(DType::f32, shape, values));
}

Value in_fields(Value cells, int64_t first, int64_t end) {
  return table_along(cells, {4}, [&](int64_t field) { return field >= first && field < end; }) > 0.5;
}

/// `cells` have centres within their cell, sizes in anchors, and probabilities. `spread` lets a centre leave its cell.
/// The grid is two short constants, since an FP16 build would round a large one.
Value placed(Value cells, const Anchors& anchors, double spread) {
  const int64_t fields = cells.dim(4).value();
  const auto cell_size = [&](int64_t field) { return 1.0 / cells.dim(2 - field).value(); };
  const Value scaled = cells * table_along(cells, {3, 4}, [&](int64_t at) {
                         const int64_t field = at % fields;
                         if (field < first_size) return spread * cell_size(field);
                         return field < objectness ? anchors[at / fields][field - first_size] : 1;
                       });
  const auto centre = [&](int64_t field) {
    return scaled +
           table_along(cells, {2 - field}, [&](int64_t cell) { return (cell - (spread - 1) / 2) * cell_size(field); });
  };
  return where(in_fields(cells, 0, 1), centre(0), where(in_fields(cells, 1, 2), centre(1), scaled));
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
  const Value is_class = in_fields(x, first_class, INT64_MAX);
  constexpr double certain = 100;  // As a logit. A logistic of the objectness alone would be a pass of its own.
  const Value presence = new_coords ? where(is_class, object, 1) : logistic(where(is_class, object, certain));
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
