#include "optimize/quantize.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "graph/given_graph.h"
#include "graph/symbols.h"
#include "optimize/quantized_weights.h"
#include "optimize/rules/values.h"

namespace kiln {
namespace {

using Int8 = Numerics::Int8;

/// With fewer channels on either side, the tensor cores are mostly idle, and few terms average out little error.
constexpr int64_t fewest_channels = 16;
/// Above this many terms a sum could leave i32.
constexpr int64_t most_terms = INT32_MAX / (255 * 127);

bool is_chosen(Value x) { return x.node().numerics.int8 == Int8::chosen; }

/// Whether it gives the same on bytes, and is to run on them.
bool moves_bytes(Value x) {
  if (const auto* resize = x.as<Resize>()) return !resize->linear;
  if (const auto* pool = x.as<Pool>()) {
    return pool->kind == Pool::Kind::max && std::ranges::any_of(hosts_of(x.input(0)), is_chosen);
  }
  return x.as<Concat>() != nullptr || rules::is_view(x) || x.as<Identity>() != nullptr || x.as<Stretch>() != nullptr;
}

/// Rounding a residual stream costs a convolutional network little, but a transformer's has outliers.
bool comes_from_convolution(Value x) {
  while (moves_bytes(x)) x = x.input(0);
  return std::ranges::any_of(hosts_of(x),
                             [](Value host) { return host.as<Conv>() != nullptr || host.as<Pool>() != nullptr; });
}

bool is_zero(const Expr::Step& step) { return step.fn == Fn::constant && step.real == 0; }

/// Whether multiplying every input by a positive number does the same to the result, as with sums and ReLUs.
bool scales_with_inputs(const Expr& expr) {
  const std::vector<Expr::Step>& steps = expr.steps();
  const auto is_number = [&](int step) { return steps[step].fn == Fn::constant && !is_zero(steps[step]); };
  const auto allows = [&](const Expr::Step& step) {
    const auto numbers = std::count_if(step.args.begin(), step.args.begin() + arity(step.fn), is_number);
    switch (step.fn) {
      case Fn::input:
      case Fn::constant: return step.dtype == DType::f32;
      case Fn::mul: return numbers == 1;
      case Fn::add:
      case Fn::sub:
      case Fn::min:
      case Fn::max:
      case Fn::less:
      case Fn::less_equal:
      case Fn::select: return numbers == 0;
      default: return false;
    }
  };
  return std::ranges::all_of(steps, allows) && expr.result().fn != Fn::constant;
}

Tensor multiplied(const Tensor& tensor, double factor) {
  const Tensor exact = tensor.converted(DType::f64).aligned();
  std::vector<double> values(exact.values<double>().begin(), exact.values<double>().end());
  for (double& value : values) value *= factor;
  return Tensor::of_reals(DType::f32, tensor.shape(), values);
}

Tensor weights_by_channel(Value product) {
  Strided from = rules::known(product.input(1)).value();
  if (product.as<MatMul>() != nullptr) {
    from.shape = {from.shape.back(), from.shape.end()[-2]};
    from.strides = {from.strides.back(), from.strides.end()[-2]};
  }
  Tensor dense(DType::f32, from.shape);
  rules::copy_in_strips(from, dense.strided());
  return dense;
}

class Quantizer {
 public:
  Quantizer(const Graph& graph, const Quantization& how) : former_(graph), how_(how), tensors_(graph.nodes().size()) {
    for (const Node& node : graph.nodes()) {
      tensors_[node.id].leader = node.id;
      for (const Value input : node.inputs) ++tensors_[input.id()].uses;
    }
    for (const Output& output : graph.outputs) tensors_[output.value.id()].needs_floats = true;
    for (const Node& node : graph.nodes() | std::views::reverse) plan(graph.value(node.id));
    for (const Node& node : graph.nodes()) {
      if (!tensors_[node.id].has_bytes || moves_bytes(graph.value(node.id))) continue;
      Held& leader = tensors_[leader_of(node.id)];
      leader.limit = std::max(leader.limit, how.limits[node.id]);
      leader.is_signed = leader.is_signed || node.numerics.least < 0;
    }
  }

  std::unique_ptr<Graph> run() && {
    transfer_nodes(former_, live_nodes(former_), *graph_, [&](Node node) { return rebuild(std::move(node)); });
    auto lean = std::make_unique<Graph>();
    const std::vector<bool> live = live_nodes(*graph_);
    transfer_nodes(std::move(graph_), live, *lean, [&](Node node) { return add_node(*lean, std::move(node)); });
    return lean;
  }

  float step_of(Value former) {
    const Held& leader = tensors_[leader_of(former.id())];
    return leader.limit / (leader.is_signed ? 127.F : 255.F);
  }

 private:
  /// How a tensor of the former graph is held.
  struct Held {
    int uses = 0;
    bool has_bytes = false;
    bool needs_floats = false;  ///< Otherwise the Maps that read it widen its bytes, so that only those are stored.
    int leader = 0;             ///< Bytes that are moved keep their scale, which the leader has.
    float limit = 0;
    bool is_signed = false;
    Value floats, bytes;
    Value sums;     ///< Of a chosen product,
    Tensor scales;  ///< and what makes them its floats.
  };

  int leader_of(int id) {
    while (tensors_[id].leader != id) id = tensors_[id].leader = tensors_[tensors_[id].leader].leader;
    return id;
  }

  /// After all its users.
  void plan(Value x) {
    Held& own = tensors_[x.id()];
    const Numerics& numerics = x.node().numerics;
    own.needs_floats = own.needs_floats || !own.has_bytes || numerics.keep != Numerics::Keep::none;
    const bool moves = own.has_bytes && moves_bytes(x);
    for (const Value input : x.node().inputs) {
      Held& held = tensors_[input.id()];
      if (moves) tensors_[leader_of(input.id())].leader = leader_of(x.id());
      if (moves || (is_chosen(x) && input == x.input(0)) || waits_in_bytes(input, x)) held.has_bytes = true;
      const bool widens = x.as<Map>() != nullptr && !numerics.computes_in_fp32() && comes_from_convolution(input);
      if (moves ? own.needs_floats : !is_chosen(x) && !widens) held.needs_floats = true;
    }
  }

  bool waits_in_bytes(Value addend, Value sum) const {
    const auto finishes_chosen = [](Value x) {
      return x.as<Map>() != nullptr && std::ranges::any_of(hosts_of(x), is_chosen);
    };
    return how_.narrows_addends && tensors_[sum.id()].has_bytes && tensors_[addend.id()].uses == 1 &&
           finishes_chosen(sum) && finishes_chosen(addend) && comes_from_convolution(addend) &&
           how_.limits[addend.id()] > 0;
  }

  Value rebuild(Node node) {
    const Value former = former_.value(node.id);
    Held& own = tensors_[node.id];
    const Numerics numerics = node.numerics;
    std::vector<std::string> names = std::exchange(node.names, {});
    graph_->stamp = node.origin;
    if (is_chosen(former)) multiply(former);
    own.floats =
        is_chosen(former) || former.as<Map>() != nullptr ? times(former, 1) : add_node(*graph_, std::move(node));
    own.floats.node().numerics = numerics;
    if (is_chosen(former)) own.floats.node().numerics.int8 = Int8::none;
    if (own.has_bytes) own.bytes = moves_bytes(former) ? moved_bytes(former) : rounded(former);
    if (!own.needs_floats) own.bytes.node().numerics.step = step_of(former);
    (own.needs_floats ? own.floats : own.bytes).node().names = std::move(names);
    return own.floats;
  }

  Value number(double value) const { return constant(*graph_, Tensor::of_reals(DType::f32, {}, {value})); }

  /// Where it can, the scale goes into the constants of an epilogue, which then has a step less for every element.
  Value rounded(Value former) {
    const Held& own = tensors_[former.id()];
    const bool is_signed = tensors_[leader_of(former.id())].is_signed;
    const double factor = 1.0 / step_of(former);
    const auto* op = former.as<Map>();
    const bool folds = !own.needs_floats && former.dtype() == DType::f32 &&
                       (is_chosen(former) || (op != nullptr && scales_with_inputs(op->expr)));
    std::vector<Value> inputs{folds ? times(former, factor, !is_signed) : own.floats};
    Expr expr;
    int real = expr.input(0, former.dtype());
    if (!folds) real = scaled_by_input(expr, real, inputs, number(factor));
    expr.cast(expr.apply(Fn::round, real), is_signed ? DType::i8 : DType::u8);
    return map(expr, inputs);
  }

  Value moved_bytes(Value former) const {
    std::vector<Value> inputs;
    for (const Value input : former.node().inputs) inputs.push_back(tensors_[input.id()].bytes);
    return graph_->add(former.node().op, inputs);
  }

  static int scaled_by_input(Expr& expr, int step, std::vector<Value>& inputs, Value scale) {
    const int real = expr.cast(step, DType::f32);
    inputs.push_back(scale);
    return expr.apply(Fn::mul, real, expr.input(static_cast<int>(inputs.size()) - 1, DType::f32));
  }

  /// The floats of a chosen product or of a Map, times a factor. If it `may_be_negative`, a last ReLU is left out.
  Value times(Value former, double factor, bool may_be_negative = false) {
    Expr expr;
    std::vector<Value> inputs;
    if (is_chosen(former)) {
      const Held& own = tensors_[former.id()];
      inputs = {own.sums};
      const Value scales = constant(*graph_, multiplied(own.scales, factor));
      expr.cast(scaled_by_input(expr, expr.input(0, DType::i32), inputs, scales), former.dtype());
      return map(expr, inputs);
    }
    std::vector<int> arguments;
    for (const Value input : former.node().inputs) arguments.push_back(argument(input, factor, expr, inputs));
    int result = expr.inline_call(former.as<Map>()->expr, arguments);
    const Expr::Step& last = expr.steps()[result];
    if (may_be_negative && last.fn == Fn::max && is_zero(expr.steps()[last.args[1]])) result = last.args[0];
    return map(expr.rooted_at(result), inputs);
  }

  /// Adds what a Map reads for one of its inputs, times a factor.
  int argument(Value former, double factor, Expr& expr, std::vector<Value>& inputs) {
    const Held& held = tensors_[former.id()];
    const auto read = [&](Value value) {
      inputs.push_back(value);
      return expr.input(static_cast<int>(inputs.size()) - 1, value.dtype());
    };
    if (!held.needs_floats) {
      const int whole = read(held.bytes);
      return expr.cast(scaled_by_input(expr, whole, inputs, number(step_of(former) * factor)), former.dtype());
    }
    if (factor == 1) return read(held.floats);
    if (former.constant() != nullptr) return read(constant(*graph_, multiplied(*former.constant(), factor)));
    if (is_chosen(former) && held.uses == 1) return read(times(former, factor));
    const int real = read(held.floats);
    return scaled_by_input(expr, real, inputs, number(factor));
  }

  void multiply(Value former) {
    auto [bytes, scales] = quantized_by_channel(weights_by_channel(former), how_.keeps_pairs_small);
    Value weights = constant(*graph_, bytes);
    if (former.as<MatMul>() != nullptr) weights = rules::transposed_matrices(with_rank(weights, former.rank()));
    Held& own = tensors_[former.id()];
    own.sums = graph_->add(former.node().op, {tensors_[former.input(0).id()].bytes, weights});
    own.sums.node().numerics.int8 = Int8::chosen;
    for (double& scale : scales) scale *= step_of(former.input(0));
    Ints shape(former.rank(), 1);
    shape[rules::channel_axis(former)] = std::ssize(scales);
    own.scales = Tensor::of_reals(DType::f64, shape, scales);
  }

  const Graph& former_;
  const Quantization& how_;
  std::vector<Held> tensors_;
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
};

}  // namespace

std::vector<Value> hosts_of(Value x) {
  if (x.as<Map>() == nullptr) return {x};
  std::vector<Value> hosts = x.node().inputs;
  std::erase_if(hosts, [&](Value input) { return !rules::is_product(input) || input.shape() != x.shape(); });
  return hosts;
}

Int8 suitability_for_bytes(Value x) {
  if (rules::channel_axis(x) < 0) return Int8::none;
  if (x.as<ConvTranspose>() != nullptr || computed_as(x.dtype()) != DType::f32 || !rules::known(x.input(1))) {
    return Int8::unsupported;
  }
  const auto* conv = x.as<Conv>();
  const Ints shape = evaluate(x.input(1).shape());
  const int64_t filters = conv != nullptr ? shape[0] / conv->groups : shape.back();
  const int64_t channels = conv != nullptr ? shape[1] : shape.end()[-2];
  if (std::min(filters, channels) < fewest_channels) return Int8::thin;
  const int64_t terms = conv != nullptr ? element_count(shape) / shape[0] : channels;
  if (terms > most_terms || (conv == nullptr && element_count(shape) != channels * filters)) return Int8::unsupported;
  const Tensor weights = weights_by_channel(x);
  if (!std::ranges::all_of(weights.values<float>(), [](float weight) { return std::isfinite(weight); }))
    return Int8::unsupported;
  return x.node().numerics.computes_in_fp32() ? Int8::kept : Int8::chosen;
}

std::vector<bool> may_be_quantized(const Graph& graph) {
  std::vector<bool> wanted(graph.nodes().size());
  for (const Node& node : graph.nodes() | std::views::reverse) {
    const Value x = graph.value(node.id);
    if (is_chosen(x)) wanted[x.input(0).id()] = true;
    if (!wanted[node.id]) continue;
    for (const Value input : node.inputs) {
      const bool is_addend = x.as<Map>() != nullptr && input.as<Map>() != nullptr && comes_from_convolution(input);
      if (is_addend || moves_bytes(x)) wanted[input.id()] = true;
    }
  }
  return wanted;
}

std::vector<Value> sources_of_bytes(Value product) {
  std::vector<Value> sources, seen{product.input(0)};
  for (size_t i = 0; i < seen.size(); ++i) {
    const Value x = seen[i];
    if (!moves_bytes(x)) {
      sources.push_back(x);
      continue;
    }
    for (const Value input : x.node().inputs) {
      if (std::ranges::count(seen, input) == 0) seen.push_back(input);
    }
  }
  return sources;
}

std::vector<float> steps_of_bytes(const Graph& graph, const Quantization& how) {
  Quantizer quantizer(graph, how);
  std::vector<float> steps;
  for (const Node& node : graph.nodes()) steps.push_back(quantizer.step_of(graph.value(node.id)));
  return steps;
}

std::unique_ptr<Graph> quantize(const Graph& graph, const Quantization& how) { return Quantizer(graph, how).run(); }

}  // namespace kiln
