#include <algorithm>
#include <array>

#include "core/words.h"
#include "import/darknet/layer.h"

namespace kiln::darknet {
namespace {

Value as_image(Value x) { return x.rank() == 2 ? insert_axes(x, {2, 3}) : x; }
Value as_vector(Value x) { return merge_axes(x, 1, x.rank()); }

/// As Darknet prints it: width, height, channels.
std::string size_text(Value x) { return strf("{} x {} x {}", x.dim(3).text(), x.dim(2).text(), x.dim(1).text()); }
bool same_grid(Value a, Value b) { return a.dim(2) == b.dim(2) && a.dim(3) == b.dim(3); }

/// size / parts, where `key` gave the parts.
int64_t part_of(const Layer& layer, std::string_view key, const Dim& size, int64_t parts, std::string_view what) {
  if (size.value() % parts != 0)
    layer.section.refuse(key,
                         strf("{} must be a multiple of {}, but is {}; make them agree", what, parts, size.text()));
  return size.value() / parts;
}

Window square_window(int64_t size, Ints stride, int64_t before, int64_t after, int64_t dilation = 1) {
  return {{size, size}, std::move(stride), {dilation, dilation}, {before, before}, {after, after}};
}

Ints strides_of(Section& section) {
  const int64_t stride = section.integer("stride", 1);
  return {section.integer("stride_y", stride), section.integer("stride_x", stride)};
}

/// With `antialiasing`, a layer slides one step at a time, and a fixed blur takes its stride.
template <class Slide>
Value antialiased(Section& section, const Slide& slide) {
  const Ints stride = strides_of(section);
  const int64_t kind = section.integer("antialiasing", 0, 0);
  if (kind == 0) return slide(stride);
  const Value x = slide({1, 1});
  const std::vector<double> taps = kind == 2 ? std::vector{0.5, 0.5} : std::vector{0.25, 0.5, 0.25};
  const int64_t size = std::ssize(taps);
  const Value line = constant(x.graph(), Tensor::of_reals(DType::f32, {size}, taps));
  const Value blur = broadcast_to(along_axis(line, 2, 4) * line, {x.dim(1), 1, size, size});
  return x.graph().add(Conv{square_window(size, stride, size - 2, size - 2), x.dim(1).value()}, {x, blur});
}

void take_statistics(const Layer& layer, int64_t channels, Affine& affine) {
  affine.scale = layer.take({channels});
  affine.mean = layer.take({channels});
  affine.variance = layer.network.weights.take_variances(layer.network.graph, channels);
}

Value shifted(Value x, const Affine& affine) {
  const auto each = [&](Value vector) { return along_axis(vector, 1, x.rank()); };
  if (!affine.scale) return x + each(affine.bias);
  const Value factor = affine.scale / sqrt(affine.variance + 1e-5);
  return x * each(factor) + each(affine.bias - affine.mean * factor);
}

Filters filters_of(const Layer& layer, const Ints& shape) {
  Section& section = layer.section;
  const bool normalised = (section.flag("batch_normalize") ? 1 : 0) + (section.flag("cbn") ? 1 : 0) > 0;
  const bool flipped = section.flag("flipped");
  if (section.find("share_index") != nullptr) {
    const int64_t owner = layer.resolve("share_index", section.integer("share_index", {}, INT32_MIN));
    if (!layer.network.results[owner].value) throw AfterFailure();
    const auto shared = layer.network.filters.find(owner);
    if (shared == layer.network.filters.end() || shared->second.weights.shape() != to_shape(shape) ||
        static_cast<bool>(shared->second.affine.scale) != normalised) {
      section.refuse("share_index", "name a [convolutional] with the same channels, filters, size and batch norm");
    }
    return shared->second;
  }
  Filters filters{.affine = {layer.take({shape[0]})}};
  if (normalised) take_statistics(layer, shape[0], filters.affine);
  filters.weights = flipped ? move_axis(layer.take({shape[1], shape[2], shape[3], shape[0]}), 3, 0) : layer.take(shape);
  return filters;
}

Value convolutional(const Layer& layer) {
  Section& section = layer.section;
  const int64_t count = section.integer("filters", 1);
  const int64_t size = section.integer("size", 1);
  const int64_t groups = std::max<int64_t>(section.integer("groups", 1, 0), 1);
  int64_t dilation = section.integer("dilation", 1);
  int64_t padding = section.integer("padding", 0, 0);
  if (section.flag("pad")) padding = size / 2;
  if (size == 1) dilation = 1;
  if (dilation > 1 && 2 * padding + 1 != size) {
    section.refuse("dilation", "Darknet sizes the result rightly only for an odd size with pad=1; set those");
  }
  const Value x = layer.image();
  part_of(layer, "groups", count, groups, "the number of filters");
  const Filters filters =
      filters_of(layer, {count, part_of(layer, "groups", x.dim(1), groups, "the number of channels"), size, size});
  layer.network.filters[layer.index()] = filters;
  return antialiased(section, [&](const Ints& stride) {
    const Window window = square_window(size, stride, padding * dilation, padding * dilation, dilation);
    return activated(layer, shifted(x.graph().add(Conv{window, groups}, {x, filters.weights}), filters.affine),
                     "logistic");
  });
}

Value connected(const Layer& layer) {
  const int64_t outputs = layer.section.integer("output", 1);
  const Value x = as_vector(layer.input());
  const int64_t inputs = x.dim(1).value();
  Affine affine{layer.take({outputs})};
  const Value matrix = layer.network.weights.has_transposed_matrices() ? layer.take({inputs, outputs})
                                                                       : swap_axes(layer.take({outputs, inputs}), 0, 1);
  if (layer.section.flag("batch_normalize")) take_statistics(layer, outputs, affine);
  return activated(layer, shifted(matmul(x, matrix), affine), "logistic");
}

Value batchnorm(const Layer& layer) {
  const Value x = layer.input();
  Affine affine{layer.take({x.dim(1).value()})};
  take_statistics(layer, x.dim(1).value(), affine);
  return shifted(x, affine);
}

/// `padding` is for both sides together.
Value pooled(const Layer& layer, Pool::Kind kind, const Ints& stride) {
  const int64_t size = layer.section.integer("size", layer.section.integer("stride", 1));
  const int64_t padding = layer.section.integer("padding", size - 1, 0);
  if (padding > 2 * (size - 1)) {
    layer.section.refuse("padding", strf("a window would hold only padding; give at most {}", 2 * (size - 1)));
  }
  return layer.network.graph.add(Pool{kind, square_window(size, stride, padding / 2, padding - padding / 2)},
                                 {layer.image()});
}

Value maxpool(const Layer& layer) {
  const int64_t channels = layer.section.integer("out_channels", 1);
  if (!layer.section.flag("maxpool_depth")) {
    return antialiased(layer.section, [&](const Ints& stride) { return pooled(layer, Pool::Kind::max, stride); });
  }
  layer.section.ignore("size stride stride_x stride_y padding");
  const Value x = layer.image();
  const Value stacked =
      split_axis(x, 1, {part_of(layer, "out_channels", x.dim(1), channels, "the number of channels"), channels});
  return remove_axes(reduce(Reduce::Kind::max, stacked, {1}), {1});
}

Value upsample(const Layer& layer) {
  const int64_t stride = layer.section.integer("stride", 2, INT32_MIN);
  if (stride == 0) layer.section.refuse("stride", "give a factor to grow by, or a negative one to shrink by");
  double scale = layer.section.real("scale", 1);
  Value x = layer.image();
  if (stride > 0) {
    const Shape shape{x.dim(0), x.dim(1), x.dim(2) * stride, x.dim(3) * stride};
    x = x.graph().add(Resize{shape, Shape(4, 1), Shape(4, 0), {1, 1, stride, stride}}, {x});
  } else {  // Sums each square.
    for (const int axis : {2, 3}) part_of(layer, "stride", x.dim(axis), -stride, "each side of the input");
    x = x.graph().add(Pool{Pool::Kind::mean, square_window(-stride, {-stride, -stride}, 0, 0)}, {x});
    scale *= static_cast<double>(stride * stride);
  }
  return scale == 1 ? x : x * scale;
}

/// [reorg3d] moves each square of pixels into the channels. YOLOv2's [reorg] runs the same loop over the sizes of its
/// input instead of those of its output, which shuffles the elements otherwise, and `reverse` undoes that of the other.
Value reorg(const Layer& layer) {
  const int64_t stride = layer.section.integer("stride", 1);
  const bool reversed = layer.section.flag("reverse");
  const Value x = layer.image();
  const auto depth_of = [&](const Dim& channels) {
    return part_of(layer, "stride", channels, stride * stride, "the number of channels");
  };
  const auto side = [&](int axis) {
    return reversed ? x.dim(axis) * stride : part_of(layer, "stride", x.dim(axis), stride, "each side of the input");
  };
  const Shape result{x.dim(0), reversed ? depth_of(x.dim(1)) : x.dim(1) * stride * stride, side(2), side(3)};
  const Shape& loop = layer.section.type == "reorg" ? x.shape() : result;
  const Dim depth = depth_of(loop[1]);
  const Value moved =
      reversed ? transpose(reshape(x, {loop[0], stride, stride, depth, loop[2], loop[3]}), {0, 3, 4, 1, 5, 2})
               : transpose(reshape(x, {loop[0], depth, loop[2], stride, loop[3], stride}), {0, 3, 5, 1, 2, 4});
  return reshape(moved, result);
}

Value route(const Layer& layer) {
  const int64_t groups = layer.section.integer("groups", 1);
  const int64_t group = layer.section.integer("group_id", 0, 0);
  if (group >= groups) layer.section.refuse("group_id", strf("with groups={}, give 0 to {}", groups, groups - 1));
  std::vector<Value> parts = layer.images("layers");
  if (!std::ranges::all_of(parts, [&](Value part) { return same_grid(part, parts[0]); })) {
    layer.section.refuse("layers", strf("the layers must agree in width and height, but are {}; the input's width and "
                                        "height usually need to be multiples of 32",
                                        join(parts, " and ", size_text)));
  }
  for (Value& part : parts) {
    const int64_t channels = part_of(layer, "groups", part.dim(1), groups, "the number of channels");
    if (groups > 1) part = slice(part, 1, group * channels, channels);
  }
  return parts.size() == 1 ? parts[0] : concat(parts, 1);
}

/// Cuts the axis to `size`, or fills it up with zeros.
Value resized(Value x, int64_t axis, const Dim& size) {
  return x.dim(axis) == size ? x : pad(x, axis, 0, size - x.dim(axis), Border::constant, scalar(x, 0));
}

/// Takes every nth pixel of a larger map, and spreads a smaller one over every nth, as Darknet's ResNets were trained.
Value resampled(const Layer& layer, Value x, Value like) {
  const auto ratio = [](Value a, Value b, int axis) {
    return std::max<int64_t>(a.dim(axis).value() / b.dim(axis).value(), 1);
  };
  const int64_t step = ratio(x, like, 3), spacing = ratio(like, x, 3);
  if (step != ratio(x, like, 2) || spacing != ratio(like, x, 2)) {
    layer.section.refuse("from", strf("{} cannot be added to {}; name a layer with the same proportions", size_text(x),
                                      size_text(like)));
  }
  if (layer.network.weights.is_from_fork()) {
    layer.section.warnings.push_back(
        strf("line {}: {} is added to {} at a stride, but AlexeyAB's Darknet has since 2020 added such layers as flat "
             "arrays; "
             "if that trained the model, make the sizes agree and train it again",
             layer.section.line, size_text(x), size_text(like)));
  }
  for (const int axis : {2, 3}) {
    x = slice(x, axis, 0, min(x.dim(axis), like.dim(axis)), step);
    if (spacing > 1) x = merge_axes(resized(insert_axes(x, {axis + 1}), axis + 1, spacing), axis, axis + 2);
    x = resized(x, axis, like.dim(axis));
  }
  return x;
}

/// [terms, 1 or channels], or null if the terms have no weights.
Value shortcut_weights(const Layer& layer, int64_t terms, int64_t channels) {
  const size_t type = layer.section.choice("weights_type", {"none", "per_channel", "per_feature", "per_layer"});
  const size_t normalisation = layer.section.choice("weights_normalization", {"none", "softmax", "relu", "avg_relu"});
  if (type == 0) return {};
  Value weights = layer.take({terms, type == 1 ? channels : 1});
  if (normalisation == 0) return weights;
  weights =
      normalisation == 1 ? exp(weights - reduce(Reduce::Kind::max, weights, {0})) : max(weights, scalar(weights, 0));
  return weights / (sum(weights, {0}) + 1e-4);
}

Value shortcut(const Layer& layer) {
  const Value x = layer.image();
  const std::vector<Value> others = layer.images("from");
  const Value weights = shortcut_weights(layer, std::ssize(others) + 1, x.dim(1).value());
  const auto weighted = [&](Value term, int64_t number) {
    return weights ? term * along_axis(slice(weights, 0, number, 1), 1, 4) : term;
  };
  Value total = weighted(x, 0);
  for (int64_t i = 0; i < std::ssize(others); ++i) {
    Value term = others[i];
    if (!same_grid(term, x)) {
      // Weights and several terms came with the Darknet that adds flat arrays, so no other can have trained them.
      const bool flat = weights || others.size() > 1;
      term = flat ? reshape(resized(as_vector(term), 1, as_vector(x).dim(1)), x.shape()) : resampled(layer, term, x);
    }
    total = total + weighted(resized(term, 1, x.dim(1)), i + 1);
  }
  return activated(layer, total, "linear");
}

/// The layer that `from` names, times the previous one, which must have size 1 along the axes that it is `spread` over.
Value gated(const Layer& layer, const Ints& spread) {
  const Value gate = layer.image();
  const std::vector<Value> others = layer.images("from");
  if (others.size() != 1) layer.section.refuse("from", "name one layer");
  Shape needed = others[0].shape();
  for (const int64_t axis : spread) needed[axis] = 1;
  if (gate.shape() != needed) {
    layer.section.refuse(
        "from", strf("that layer is {}, so the previous one must be {} x {} x {}, but it is {}; make them agree",
                     size_text(others[0]), needed[3].text(), needed[2].text(), needed[1].text(), size_text(gate)));
  }
  return activated(layer, others[0] * gate, "linear");
}

Value softmax(const Layer& layer) {
  const int64_t groups = layer.section.integer("groups", 1);
  const double temperature = layer.section.real("temperature", 1);
  if (temperature <= 0) layer.section.refuse("temperature", "give a positive number");
  Value x = as_vector(layer.input());
  if (temperature != 1) x = x / temperature;
  x = split_axis(x, 1, {groups, part_of(layer, "groups", x.dim(1), groups, "the number of inputs")});
  return as_vector(x.graph().add(Softmax{2}, {x}));
}

/// Takes the centre, and maps 0..1 to -1..1.
Value crop(const Layer& layer) {
  Value x = layer.image();
  for (const int axis : {2, 3}) {
    const std::string_view key = axis == 2 ? "crop_height" : "crop_width";
    const int64_t size = layer.section.integer(key, 1);
    const int64_t spare = x.dim(axis).value() - size;
    if (spare < 0) layer.section.refuse(key, strf("give at most the input's {}", x.dim(axis).text()));
    x = slice(x, axis, spare / 2, size);
  }
  return layer.section.flag("noadjust") ? x : x * 2 - 1;
}

Value unchanged(const Layer& layer) { return layer.input(); }

constexpr auto layer_kinds = std::to_array<LayerKind>({
    {"activation", [](const Layer& layer) { return activated(layer, layer.input(), "linear"); }},
    {"avgpool avg", [](const Layer& layer) { return mean(layer.image(), {2, 3}); }},
    {"batchnorm", batchnorm},
    {"connected conn", connected},
    {"contrastive", unchanged, "classes cls_normalizer contrastive_neg_max max_delta temperature yolo_layer"},
    {"convolutional conv", convolutional,
     "angle assisted_excitation dot grad_centr reverse rotate stretch stretch_sway sway",
     "bin_output binary coordconv xnor"},
    {"cost", unchanged, "noobj ratio scale thresh type"},
    {"crop", crop, "angle exposure flip saturation shift"},
    {"dropout", unchanged, "dropblock dropblock_size_abs dropblock_size_rel probability"},
    {"empty silence", unchanged},
    {"local_avgpool local_avg",
     [](const Layer& layer) { return pooled(layer, Pool::Kind::mean, strides_of(layer.section)); }},
    {"maxpool max", maxpool, "", "maxpool_zero_nonmax"},
    {"region", region,
     "absolute bias_match class_scale coord_scale focal_loss jitter log map mask_scale max nms_threshold "
     "noobject_scale "
     "object_scale random rescore resize sqrt thresh",
     "background tree", true},
    {"reorg reorg3d", reorg, "", "extra flatten"},
    {"route", route},
    {"sam", [](const Layer& layer) { return gated(layer, {}); }},
    {"scale_channels",
     [](const Layer& layer) { return gated(layer, layer.section.flag("scale_wh") ? Ints{1} : Ints{2, 3}); }},
    {"shortcut", shortcut},
    {"softmax soft", softmax, "noloss", "spatial tree"},
    {"upsample", upsample},
    {"yolo", yolo,
     "beta_nms cls_normalizer counters_per_class delta_normalizer dets_for_show dets_for_track embedding_layer "
     "focal_loss "
     "ignore_thresh iou_loss iou_normalizer iou_thresh iou_thresh_kind jitter label_smooth_eps map max max_delta "
     "nms_kind "
     "nms_threshold obj_normalizer objectness_smooth random resize show_details sim_thresh thresh track_ciou_norm "
     "track_history_size truth_thresh uc_normalizer",
     "", true},
});

Value result_at(const Layer& layer, int64_t index) {
  const Network::Result& result = layer.network.results.at(index);
  if (!result.value) throw AfterFailure();
  if (result.is_head) {
    fail(
        "line {}: it takes the result of layer {}, which is decoded boxes; put a [route] to an earlier layer before it",
        layer.section.line, index);
  }
  return result.value;
}

}  // namespace

int64_t Layer::resolve(std::string_view key, int64_t reference) const {
  const int64_t at = reference < 0 ? index() + reference : reference;
  if (at < 0 || at >= index()) {
    section.refuse(
        key, strf("{} is no layer before this one, which is layer {}; count them again from 0", reference, index()));
  }
  return at;
}

Value Layer::input() const { return index() == 0 ? network.input : result_at(*this, index() - 1); }
Value Layer::image() const { return as_image(input()); }

std::vector<Value> Layer::images(std::string_view key) const {
  std::vector<Value> values;
  for (const int64_t reference : section.integers(key))
    values.push_back(as_image(result_at(*this, resolve(key, reference))));
  return values;
}

const LayerKind* layer_kind(std::string_view type) {
  const auto* kind =
      std::ranges::find_if(layer_kinds, [&](const LayerKind& each) { return is_among(type, each.names); });
  return kind == layer_kinds.end() ? nullptr : kind;
}

}  // namespace kiln::darknet
