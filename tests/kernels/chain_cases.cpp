#include "kernels/chain_cases.h"

#include <cmath>

#include "kernels/case.h"

namespace kiln::testing {
namespace {

using ChainCases = std::vector<ChainCase>;
using Precision::fp16, Precision::fp32, Precision::tf32;

/// With a bias.
Value unit(const Net& net, Value x, int64_t filters, int64_t size = 1, int64_t stride = 1, int64_t dilation = 1) {
  const int64_t channels = x.dim(1).value();
  const Value weights = net.weights({filters, channels, size, size}, 1.5 / std::sqrt(channels * size * size));
  return net.bias(net.graph->add(Conv{window(2, size, stride, size / 2 * dilation, dilation)}, {x, weights}));
}

Value silu(Value x) { return apply(Fn::silu, {x}); }

/// An image that a kernel has made, and that has a second user.
Value features(const Net& net, const Shape& shape) {
  const Value x = net.graph->add(Pool{Pool::Kind::mean, window(2, 1, 1, 0)}, {net.input(shape)});
  net.output(net.graph->add(Pool{Pool::Kind::max, window(2, 1, 4, 0)}, {x}));
  return x;
}

const std::vector<Bindings> open_batches{{{"batch", 3}}, {{"batch", 1}}, {{"batch", 9}}};
const std::vector<Bindings> open_images{{{"batch", 2}, {"height", 20}, {"width", 34}},
                                        {{"batch", 1}, {"height", 3}, {"width", 5}}};

Shape open_image(int64_t channels) {
  return {Dim::symbol("batch"), channels, Dim::symbol("height"), Dim::symbol("width")};
}

void add_mapped(ChainCases& table) {
  const auto gated = [](const Shape& shape, int64_t filters, int64_t size = 1) {
    return [=](const Net& net) {
      const Value gate = net.input({shape[0], shape[1], 1, 1});
      net.output(unit(net, gate * features(net, shape), filters, size));
    };
  };
  table.push_back({"gate", "mapped", gated({3, 144, 9, 11}, 24), {fp16, Precision::bf16}});
  table.push_back({"gate_shallow", "mapped", gated({2, 16, 12, 12}, 40)});
  table.push_back({"gate_deep", "mapped", gated({1, 1152, 7, 7}, 192)});
  table.push_back({"gate_more_tiles_than_blocks", "mapped", gated({24, 96, 56, 56}, 72)});
  table.push_back({"gate_open", "mapped", gated({Dim::symbol("batch"), 72, 7, 7}, 64), {fp16}, open_batches});
  table.push_back({"gate_before_padding_refused", "mapped", gated({2, 64, 9, 9}, 64, 3)});
  table.push_back({"activation", "mapped", [](const Net& net) {
                     // Its value at 0 is not 0, so padding must not pass through it.
                     const Value x = features(net, {2, 200, 13, 13});
                     net.output(
                         relu(unit(net, apply(Fn::sigmoid, {net.bias(x * net.weights({1, 200, 1, 1}))}), 200) + x));
                   }});
  table.push_back({"tokens", "mapped", [](const Net& net) {
                     const Value x = silu(net.input({2, 75, 256})) * net.input({2, 75, 256});
                     net.output(matmul(x, net.weights({1, 256, 136}, 0.1)));
                   }});
  table.push_back({"wide_product_refused", "mapped", [](const Net& net) {
                     const Value weights =
                         constant(*net.graph, Tensor::of_reals(DType::f32, {1, 1, 1, 1}, std::vector{1e6}));
                     const Value x = apply(Fn::sigmoid, {features(net, {2, 4, 9, 9})});
                     net.output(net.graph->add(Conv{window(2, 1, 1, 0)}, {x, broadcast_to(weights, {8, 4, 1, 1})}));
                   }});
  table.push_back({"shared_map_refused", "mapped", [](const Net& net) {
                     const Value x = silu(features(net, {2, 64, 9, 9}));
                     net.output(unit(net, x, 64) + x);
                   }});
}

void add_summed(ChainCases& table) {
  const auto shortcut = [](const Shape& shape, int64_t channels, int64_t filters, int64_t size, int64_t stride) {
    return [=](const Net& net) {
      const Value x = features(net, shape);
      const Value y = relu(unit(net, x, channels, 3, stride));
      const Value main = unit(net, y, filters, size);
      net.output(relu(main + unit(net, x, filters, 1, stride)));
    };
  };
  table.push_back({"shortcut", "summed", shortcut({2, 64, 14, 13}, 64, 256, 1, 1), {fp16, Precision::bf16, tf32}});
  table.push_back({"shortcut_strided", "summed", shortcut({1, 520, 14, 13}, 136, 200, 1, 2)});
  table.push_back({"shortcut_3x3", "summed", shortcut({2, 24, 15, 15}, 72, 72, 3, 2)});
  table.push_back({"shortcut_more_tiles_than_blocks", "summed", shortcut({12, 32, 56, 56}, 32, 264, 1, 1)});
  table.push_back({"shortcut_open", "summed", shortcut(open_image(64), 32, 96, 1, 2), {fp16}, open_images});
  const auto joined = [](const std::function<Value(Value, Value)>& join) {
    return [=](const Net& net) {
      const Value x = features(net, {1, 64, 9, 9});
      const Value first = unit(net, x, 64);
      net.output(join(first, unit(net, x, 64, 3)));
    };
  };
  table.push_back({"activated_term_refused", "summed", joined([](Value a, Value b) {
                     const Value first = relu(a);
                     return first + relu(b);
                   })});
  table.push_back({"difference_refused", "summed", joined([](Value a, Value b) { return a - b; })});
  table.push_back({"scaled_term_refused", "summed", joined([](Value a, Value b) { return a + b * 2; })});
}

void add_followed(ChainCases& table) {
  const auto twice = [](const Shape& shape, int64_t size, int64_t stride, int64_t inner, int64_t filters, bool shared) {
    return [=](const Net& net) {
      const Value x = features(net, shape);
      Value y = silu(unit(net, x, inner, size, stride));
      if (shape[1] == inner && stride == 1) y = y + x;
      const Value z = unit(net, y, filters);
      net.output(relu(shape[1] == filters && stride == 1 ? z + x : z));
      if (shared) net.output(y);
    };
  };
  table.push_back({"follow_3x3", "followed", twice({2, 64, 13, 14}, 3, 1, 64, 256, false), {fp16, Precision::bf16}});
  table.push_back({"follow_with_residual", "followed", twice({2, 128, 9, 11}, 1, 1, 40, 128, false)});
  table.push_back({"follow_stored", "followed", twice({2, 256, 9, 11}, 1, 1, 256, 64, true)});
  table.push_back({"follow_strided", "followed", twice({1, 32, 30, 31}, 3, 2, 24, 330, true)});
  table.push_back({"follow_to_21", "followed", twice({1, 32, 12, 12}, 3, 1, 200, 21, false)});
  table.push_back({"follow_more_tiles_than_blocks", "followed", twice({16, 64, 56, 56}, 3, 1, 64, 32, true)});
  table.push_back({"follow_wide_more_tiles_than_blocks", "followed", twice({16, 64, 56, 56}, 1, 1, 256, 128, true)});
  table.push_back({"follow_open", "followed", twice(open_image(32), 3, 1, 96, 48, true), {fp16}, open_images});
  table.push_back({"follow_too_wide_refused", "followed", twice({1, 32, 9, 9}, 1, 1, 264, 32, false)});
  table.push_back({"follow_gate", "followed", [](const Net& net) {
                     const Value x = features(net, {3, 96, 9, 9}) * net.input({3, 96, 1, 1});
                     net.output(silu(unit(net, unit(net, x, 24), 144)));
                   }});
  table.push_back({"follow_shortcut", "followed", [](const Net& net) {
                     const Value x = features(net, {2, 64, 10, 10});
                     const Value main = unit(net, x, 256, 3);
                     const Value y = relu(main + unit(net, x, 256));
                     net.output(unit(net, y, 64));
                     net.output(y);
                   }});
  table.push_back({"follow_tokens", "followed", [](const Net& net) {
                     const Value x = net.input({2, 75, 48});
                     const Value hidden = apply(Fn::gelu, {matmul(x, net.weights({1, 48, 192}, 0.2))});
                     net.output(x + matmul(hidden, net.weights({1, 192, 48}, 0.1)));
                   }});
}

/// In the form that `quantize` gives, with scales that keep FP32 exact, so that no byte is in doubt.
Value byte_unit(const Net& net, Value x, int64_t filters, int64_t size = 1) {
  const int64_t channels = x.dim(1).value();
  const Tensor weights = noise(DType::f32, {filters, channels, size, size}, filters, 127).converted(DType::i8);
  const Value sums = net.graph->add(Conv{window(2, size, 1, size / 2)}, {x, constant(*net.graph, weights)});
  const double scale = std::exp2(-std::round(std::log2(64 * std::sqrt(channels * size * size))));
  const Tensor scales = Tensor::of_reals(DType::f32, {1, filters, 1, 1}, std::vector(filters, scale));
  return cast(sums, DType::f32) * constant(*net.graph, scales);
}

Value to_bytes(Value x, DType dtype) { return cast(apply(Fn::round, {x}), dtype); }

/// From integers, which an input in FP16 would not be.
Value byte_features(const Net& net, const Shape& shape, DType dtype) {
  return to_bytes(cast(net.input(shape, DType::i32), DType::f32) * 41 - (dtype == DType::i8 ? 70 : 0), dtype);
}

void add_followed_bytes(ChainCases& table) {
  const auto twice = [](const Shape& shape, int64_t size, int64_t inner, int64_t filters, DType first, DType second) {
    return [=](const Net& net) {
      const Value x = byte_features(net, shape, first);
      const Value residual = cast(x, DType::f32);
      const Value y = to_bytes(byte_unit(net, x, inner, size), second);
      const Value z = byte_unit(net, y, filters);
      net.output(cast(to_bytes(shape[1] == filters ? z + residual : z, first), DType::f32));
      if (size == 1) net.output(cast(y, DType::f32));
    };
  };
  table.push_back({"follow_bytes_3x3", "followed", twice({2, 64, 13, 14}, 3, 64, 256, DType::u8, DType::u8)});
  table.push_back({"follow_bytes_stored", "followed", twice({2, 64, 9, 11}, 1, 256, 64, DType::i8, DType::u8)});
  table.push_back({"follow_bytes_ragged", "followed", twice({1, 48, 12, 12}, 3, 80, 21, DType::u8, DType::i8)});
  table.push_back({"follow_bytes_by_halves", "followed", [](const Net& net) {
                     net.output(unit(net, byte_unit(net, byte_features(net, {2, 64, 9, 9}, DType::i8), 96, 3), 48));
                   }});
}

void add_paired(ChainCases& table) {
  const auto stem = [](const Shape& shape, int64_t inner, int64_t first_stride, int64_t filters, int64_t stride,
                       int64_t dilation = 1) {
    return [=](const Net& net) {
      const Value x = silu(unit(net, net.input(shape), inner, 3, first_stride));
      const Value y = relu(unit(net, x, filters, 3, stride, dilation));
      net.output(inner == filters && stride == 1 ? x + y : y);
    };
  };
  table.push_back({"pair_with_residual", "paired", stem({2, 3, 37, 70}, 16, 1, 16, 1), {fp16, Precision::bf16}});
  table.push_back({"pair_strided_last", "paired", stem({1, 3, 45, 66}, 32, 1, 64, 2)});
  table.push_back({"pair_strided_first", "paired", stem({2, 1, 41, 64}, 24, 2, 40, 1)});
  table.push_back({"pair_dilated", "paired", stem({1, 4, 20, 33}, 24, 1, 24, 1, 2)});
  table.push_back({"pair_more_tiles_than_blocks", "paired", stem({1, 3, 500, 700}, 16, 1, 16, 1)});
  table.push_back({"pair_open", "paired", stem(open_image(3), 16, 2, 32, 1), {fp16}, open_images});
  table.push_back({"pair_bottleneck", "paired", [](const Net& net) {
                     const Value x = features(net, {2, 64, 19, 35});
                     net.output(x + silu(unit(net, silu(unit(net, x, 32)), 64, 3)));
                   }});
  table.push_back({"pair_ending_in_a_point", "paired", [](const Net& net) {
                     net.output(unit(net, relu(unit(net, features(net, {1, 32, 21, 21}), 48, 3, 2)), 21));
                   }});
  table.push_back({"pair_with_inner_output_refused", "paired", [](const Net& net) {
                     const Value x = relu(unit(net, net.input({1, 3, 20, 20}), 16, 3));
                     net.output(unit(net, x, 16, 3));
                     net.output(x);
                   }});

  // With no ReLU, padding that counted as 0 would show.
  const auto pooled = [](const Shape& shape, int64_t filters, int64_t size, int64_t stride, const Pool& pool) {
    return [=](const Net& net) {
      net.output(net.graph->add(pool, {unit(net, net.input(shape), filters, size, stride) - 1}) * 2);
    };
  };
  const Pool halving{Pool::Kind::max, window(2, 3, 2, 1)};
  table.push_back({"pool", "pooled", pooled({2, 3, 61, 70}, 64, 7, 2, halving), {fp16, Precision::bf16}});
  table.push_back(
      {"pool_ceil", "pooled", pooled({1, 3, 21, 35}, 24, 3, 1, {Pool::Kind::max, window(2, 2, 2, 0), true})});
  table.push_back({"pool_more_tiles_than_blocks", "pooled", pooled({12, 3, 224, 224}, 32, 3, 2, halving)});
  table.push_back({"pool_open", "pooled", pooled(open_image(3), 16, 3, 1, halving), {fp16}, open_images});
  table.push_back(
      {"mean_pool_refused", "pooled", pooled({1, 3, 20, 20}, 16, 3, 1, {Pool::Kind::mean, window(2, 2, 2, 0)})});
}

void add_excitations(ChainCases& table) {
  const auto excited = [](const Shape& shape, int64_t hidden, Reduce::Kind kind = Reduce::Kind::mean) {
    return [=](const Net& net) {
      const Value x = features(net, shape);
      const Value mean = reshape(reduce(kind, x, {2, 3}), {shape[0], shape[1], 1, 1});
      const Value gate = apply(Fn::sigmoid, {unit(net, silu(unit(net, mean, hidden)), shape[1].value())});
      net.output(x * gate);
    };
  };
  table.push_back({"excite", "excite", excited({3, 96, 9, 7}, 4), {fp16, Precision::bf16, fp32}});
  table.push_back({"excite_wide", "excite", excited({1, 1152, 2, 2}, 48)});
  table.push_back({"excite_ragged", "excite", excited({2, 680, 3, 1}, 27)});
  table.push_back({"excite_large_map", "excite", excited({2, 32, 112, 112}, 8)});
  table.push_back({"excite_open", "excite", excited(open_image(40), 10), {fp16}, open_images});
  table.push_back({"excite_of_max_refused", "excite", excited({2, 64, 5, 5}, 8, Reduce::Kind::max)});
  table.push_back({"head", "excite", [](const Net& net) {
                     const Value mean =
                         reshape(reduce(Reduce::Kind::mean, features(net, {4, 128, 2, 3}), {2, 3}), {4, 128});
                     net.output(matmul(relu(matmul(mean, net.weights({128, 36}, 0.3))), net.weights({36, 10}, 0.3)));
                   }});
}

}  // namespace

const std::vector<ChainCase>& chain_cases() {
  static const ChainCases all = [] {
    ChainCases table;
    add_mapped(table);
    add_summed(table);
    add_followed(table);
    add_followed_bytes(table);
    add_paired(table);
    add_excitations(table);
    return table;
  }();
  return all;
}

}  // namespace kiln::testing
