// Convolutions, pools and normalisations.
#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/words.h"
#include "import/tensorflow/channels.h"
#include "import/tensorflow/operators.h"

namespace kiln::tensorflow {
namespace {

Value image_of(Call& c, size_t input) {
  const int rank = c.node.op.find("3D") == std::string_view::npos ? 4 : 5;
  expect_rank(c[input], rank, rank, "the input");
  return c.has_channels_first() ? c[input] : channels_first(c[input]);
}

Value in_format(Call& c, Value image) { return c.has_channels_first() ? image : channels_last(image); }

/// Of a list with `each` entries for every axis, those of the spatial axes. The others must be `idle`.
Ints spatial_part(Call& c, Ints all, std::string_view what, int rank, int64_t idle = 1, int each = 1) {
  if (all.empty()) all.assign(rank * each, idle);
  if (std::ssize(all) != rank * each) fail("the {} need {} values, not {}", what, rank * each, all.size());
  const auto first = all.begin() + (c.has_channels_first() ? 2 : 1) * each;
  const Ints spatial(first, first + (rank - 2) * each);
  if (std::ranges::count(all, idle) - std::ranges::count(spatial, idle) != 2 * each) {
    fail("the {} are [{}], but only those of the spatial axes may be other than {}", what, join(all, ", "), idle);
  }
  if (std::ranges::any_of(spatial, [&](int64_t value) { return value < idle || value > INT32_MAX; })) {
    fail("the {} must be {} or more, not [{}]", what, idle, join(all, ", "));
  }
  return spatial;
}

Window window_over(Call& c, Value x, const Ints& size, const Ints& strides) {
  if (std::ranges::any_of(size, [](int64_t taps) { return taps < 1 || taps > INT32_MAX; }))
    fail("the window is empty or too large");
  Window window{size, spatial_part(c, strides, "strides", x.rank()),
                spatial_part(c, c.integers("dilations"), "dilations", x.rank()), Shape(size.size(), 0),
                Shape(size.size(), 0)};
  const std::string_view padding = c.text("padding");
  if (!is_among(padding, "SAME VALID EXPLICIT"))
    fail("the padding must be SAME, VALID or EXPLICIT, not \"{}\"", padding);
  if (padding == "SAME") pad_to_same(window, x, true);
  if (padding != "EXPLICIT") return window;
  const Ints amounts = spatial_part(c, c.integers("explicit_paddings"), "paddings", x.rank(), 0, 2);
  for (size_t axis = 0; axis < size.size(); ++axis) {
    window.before[axis] = amounts[2 * axis];
    window.after[axis] = amounts[2 * axis + 1];
  }
  return window;
}

/// From [size..., inputs, outputs] to [outputs, inputs, size...].
Value filters_of(Call& c, int rank, bool depthwise = false) {
  expect_rank(c[1], rank, rank, "the filter");
  Value filters = c.foresight.fixed(c[1], "the shape of the filter");
  if (product(filters.shape()) == 0) fail("the filter {} is empty", filters.type().text());
  if (depthwise) filters = insert_axes(merge_axes(filters, 2, 4), {2});
  Ints order = axes_between(-2, rank - 2);
  order[0] = rank - 1;
  order[1] = rank - 2;
  return transpose(filters, order);
}

Ints taps_of(Value filters) { return evaluate(sizes_between(filters, 2, filters.rank())); }

Value convolved(Call& c) {
  const Value x = image_of(c, 0);
  const bool depthwise = c.node.op == "DepthwiseConv2dNative";
  const Value filters = filters_of(c, x.rank(), depthwise);
  int64_t groups = x.dim(1).is_constant() ? std::max<int64_t>(x.dim(1).value() / filters.dim(1).value(), 1) : 1;
  if (depthwise) groups = c.foresight.ask(Shape{c[1].dim(2)}, "the shape of the filter")[0];
  return in_format(
      c, c.graph().add(Conv{window_over(c, x, taps_of(filters), c.integers("strides")), groups}, {x, filters}));
}

/// The gradient of a convolution with respect to its input, whose shape is given.
Value convolved_backwards(Call& c) {
  const Value x = image_of(c, 2);
  const int rank = x.rank();
  const Value filters = filters_of(c, rank);
  Shape wanted = c.sizes(0, "the shape of the result", any_size);
  if (std::ssize(wanted) == rank - 2) {
    wanted = Shape{x.dim(0), filters.dim(1)} + wanted;
  } else if (std::ssize(wanted) != rank) {
    fail("the shape of the result needs {} sizes, not {}", rank, wanted.size());
  } else if (!c.has_channels_first()) {
    std::rotate(wanted.begin() + 1, wanted.end() - 1, wanted.end());
  }
  const int64_t groups = wanted[1].is_constant() ? std::max<int64_t>(wanted[1].value() / filters.dim(1).value(), 1) : 1;
  const Value blank = zeros(c.graph(), x.dtype(), wanted);
  Window window = window_over(c, blank, taps_of(filters), c.integers("strides"));
  const Value forwards = c.graph().add(Conv{window, groups}, {blank, filters});
  for (int axis = 0; axis < rank; ++axis) {
    c.graph().require(Check::Relation::equal, forwards.dim(axis), x.dim(axis),
                      "the input must have the shape that convolving the result would give");
  }
  for (int axis = 0; axis < rank - 2; ++axis) {
    window.after[axis] =
        (x.dim(axis + 2) - 1) * window.stride[axis] + window.span(axis) - window.before[axis] - wanted[axis + 2];
  }
  return in_format(c, c.graph().add(ConvTranspose{window, groups}, {x, filters}));
}

Value pooled(Call& c) {
  const Value x = image_of(c, 0);
  const bool by_inputs = c.node.op == "MaxPoolV2";
  const Ints size = by_inputs ? c.fixed_integers(1, "the window's size") : c.integers("ksize");
  const Window window = window_over(c, x, spatial_part(c, size, "window's sizes", x.rank()),
                                    by_inputs ? c.fixed_integers(2, "the strides") : c.integers("strides"));
  return in_format(c,
                   c.graph().add(Pool{c.node.op.starts_with("Max") ? Pool::Kind::max : Pool::Kind::mean, window}, {x}));
}

/// `x` has its channels first.
Value batch_normalised(Value x, Value scale, Value shift, Value centre, Value spread, double epsilon) {
  const auto per_channel = [&](Value vector) { return widened(along_channels(vector, x)); };
  const Value factor = per_channel(scale) / sqrt(per_channel(spread) + epsilon);
  return x * cast(factor, x.dtype()) + cast(per_channel(shift) - per_channel(centre) * factor, x.dtype());
}

Value fused_batch_norm(Call& c) {
  expect_rank(c[0], 4, 5, "the input");
  const Value x = c.has_channels_first() ? c[0] : channels_first(c[0]);
  const double epsilon = c.real("epsilon", 1e-4F);
  if (!c.flag("is_training", true)) return in_format(c, batch_normalised(x, c[1], c[2], c[3], c[4], epsilon));
  // Keras makes its layer normalisation of this, on a tensor of the shape [1, rows, columns, 1].
  if (x.dim(0) != 1 || x.dim(3) != 1) {
    c.warnings.emplace_back(
        "it is in training mode, so each sample's result depends on the rest of its batch; save the model for "
        "inference");
  }
  Ints axes = axes_between(1, x.rank());
  axes[0] = 0;
  const auto per_channel = [&](Value vector) { return cast(along_channels(vector, x), x.dtype()); };
  return in_format(c, c.graph().add(Norm{axes, epsilon}, {x}) * per_channel(c[1]) + per_channel(c[2]));
}

Value global_batch_norm(Call& c) {
  const Value scale = c.flag("scale_after_normalization") ? c[4] : scalar(c[4], 1);
  return channels_last(batch_normalised(image_of(c, 0), scale, c[3], c[1], c[2], c.real("variance_epsilon", 0)));
}

Value response_normalised(Call& c) {
  const int64_t radius = c.integer("depth_radius", 5);
  if (radius < 0 || radius > INT16_MAX) fail("\"depth_radius\" must be from 0 to {}, not {}", INT16_MAX, radius);
  const int64_t size = 2 * radius + 1;
  return channels_last(local_response(image_of(c, 0), size, c.real("alpha", 1) * static_cast<double>(size),
                                      c.real("bias", 1), c.real("beta", 0.5F)));
}

/// The block, and the paddings or the crops.
SpaceInBatch blocks_of(Call& c) {
  SpaceInBatch blocks{.image = c[0], .block = c.fixed_integers(1, "the block's shape")};
  const Shape amounts = c.sizes(2, "the margins", any_count);
  const bool positive = std::ranges::all_of(blocks.block, [](int64_t side) { return side >= 1 && side <= INT16_MAX; });
  if (!positive || amounts.size() != 2 * blocks.block.size() || std::ssize(blocks.block) >= c[0].rank()) {
    fail("the block [{}] and the margins {} do not fit {}", join(blocks.block, ", "), describe(amounts),
         c[0].type().text());
  }
  for (size_t i = 0; i < amounts.size(); ++i) (i % 2 == 0 ? blocks.before : blocks.after).push_back(amounts[i]);
  return blocks;
}

Value space_to_batch(Call& c) {
  const SpaceInBatch blocks = blocks_of(c);
  Value x = c[0];
  for (int64_t i = std::ssize(blocks.block); i-- > 0;) {
    x = pad(x, i + 1, blocks.before[i], blocks.after[i], Border::constant, scalar(x, 0));
    const Dim count =
        divide_evenly(c.graph(), x.dim(i + 1), blocks.block[i], "the padded input must fill whole blocks");
    x = merge_axes(move_axis(split_axis(x, i + 1, {count, blocks.block[i]}), i + 2, 0), 0, 2);
  }
  if (!c.foresight.in_body()) c.workspace.spaces_in_batch[&x.node()] = blocks;
  return x;
}

/// batch_to_space(conv(space_to_batch(x)))  →  a dilated conv(x). Null if it is anything else.
Value dilated_instead(Call& c, const SpaceInBatch& crops) {
  if (c[0].rank() != std::ssize(crops.block) + 2 || c.foresight.in_body()) return {};
  const Value result = channels_first(c[0]);
  const auto* conv = result.as<Conv>();
  if (conv == nullptr || result.input(0).as<Reindex>() == nullptr) return {};
  const Value batched = result.input(0).input(0);
  const auto found = c.workspace.spaces_in_batch.find(&batched.node());
  if (found == c.workspace.spaces_in_batch.end() || found->second.block != crops.block ||
      channels_first(batched).node().op != result.input(0).node().op) {
    return {};
  }
  const size_t rank = crops.block.size();
  if (conv->window != Window{conv->window.size, Ints(rank, 1), Ints(rank, 1), Shape(rank, 0), Shape(rank, 0)})
    return {};
  Conv op = *conv;
  op.window.dilation = crops.block;
  for (size_t i = 0; i < rank; ++i) {
    op.window.before[i] = found->second.before[i] - crops.before[i];
    op.window.after[i] = found->second.after[i] - crops.after[i];
    if (!provably_at_most(0, min(op.window.before[i], op.window.after[i]))) return {};
  }
  return channels_last(c.graph().add(op, {channels_first(found->second.image), result.input(1)}));
}

Value batch_to_space(Call& c) {
  const SpaceInBatch crops = blocks_of(c);
  if (const Value dilated = dilated_instead(c, crops)) return dilated;
  Value x = c[0];
  for (int64_t i = 0; i < std::ssize(crops.block); ++i) {
    const Dim batch = divide_evenly(c.graph(), x.dim(0), crops.block[i], "the batch must fill whole blocks");
    x = merge_axes(move_axis(split_axis(x, 0, {crops.block[i], batch}), 0, i + 2), i + 1, i + 3);
    c.graph().require(Check::Relation::at_most, 0, min(crops.before[i], crops.after[i]), "a crop cannot be negative");
    x = slice(x, i + 1, crops.before[i], x.dim(i + 1) - crops.before[i] - crops.after[i]);
  }
  return x;
}

constexpr std::string_view window_attributes =
    "ksize strides dilations padding explicit_paddings data_format use_cudnn_on_gpu";

constexpr auto layers_table = std::to_array<Operator>({
    {"AvgPool AvgPool3D MaxPool MaxPool3D MaxPoolV2", pooled, window_attributes},
    {"BatchNormWithGlobalNormalization", global_batch_norm, "variance_epsilon scale_after_normalization"},
    {"BatchToSpaceND", batch_to_space},
    {"Conv2D Conv3D DepthwiseConv2dNative", convolved, window_attributes},
    {"Conv2DBackpropInput Conv3DBackpropInputV2", convolved_backwards, window_attributes},
    {"FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", fused_batch_norm,
     "epsilon exponential_avg_factor data_format is_training"},
    {"LRN", response_normalised, "depth_radius bias alpha beta"},
    {"SpaceToBatchND", space_to_batch},
});

}  // namespace

Family layer_operators() { return layers_table; }

}  // namespace kiln::tensorflow
