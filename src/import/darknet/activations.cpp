#include <algorithm>
#include <array>

#include "import/darknet/layer.h"

namespace kiln::darknet {
namespace {

Value rectified(Value x) { return max(x, scalar(x, 0)); }
Value sloped(Value x, double slope) { return leaky(x, scalar(x, slope)); }
Value share_of_channels(Value x) { return x / (sum(x, {1}) + 1e-4); }

/// Flat from each even number to the next, and rising from each odd one.
Value stair(Value x) {
  const Value step = floor(x * 0.5);
  return step + rectified(x - step * 2 - 1);
}

struct Activation {
  std::string_view name;
  Value (*of)(Value x);
};

constexpr auto activations = std::to_array<Activation>({
    {"elu", [](Value x) { return elu(x, 1); }},
    {"gelu", [](Value x) { return apply(Fn::gelu_tanh, {x}); }},
    {"hard_mish", [](Value x) { return x * clamp(x * 0.5 + 1, 0, 1); }},
    {"hardtan", [](Value x) { return clamp(x, -1, 1); }},
    {"leaky", [](Value x) { return sloped(x, 0.1); }},
    {"lhtan", [](Value x) { return where(x > 1, (x - 1) * 0.001 + 1, sloped(x, 0.001)); }},
    {"linear", [](Value x) { return x; }},
    {"loggy", [](Value x) { return apply(Fn::tanh, {x * 0.5}); }},
    {"logistic", [](Value x) { return apply(Fn::sigmoid, {x}); }},
    {"mish", [](Value x) { return apply(Fn::mish, {x}); }},
    {"normalize_channels", [](Value x) { return share_of_channels(rectified(x)); }},
    {"normalize_channels_softmax", [](Value x) { return share_of_channels(exp(x)); }},
    {"normalize_channels_softmax_maxval",
     [](Value x) { return share_of_channels(exp(x - reduce(Reduce::Kind::max, x, {1}))); }},
    {"plse", [](Value x) { return where(x < -4, (x + 4) * 0.01, where(x > 4, (x - 4) * 0.01 + 1, x * 0.125 + 0.5)); }},
    {"ramp", [](Value x) { return rectified(x) + x * 0.1; }},
    {"relie", [](Value x) { return sloped(x, 0.01); }},
    {"relu", rectified},
    {"relu6", [](Value x) { return clamp(x, 0, 6); }},
    {"revleaky", [](Value x) { return sloped(x, 0.1); }},
    {"selu", [](Value x) { return elu(x, 1.6732) * 1.0507; }},
    {"stair", stair},
    {"swish", [](Value x) { return apply(Fn::silu, {x}); }},
    {"tanh", [](Value x) { return apply(Fn::tanh, {x}); }},
});

}  // namespace

Value activated(const Layer& layer, Value x, std::string_view otherwise) {
  std::vector<std::string_view> names{otherwise};
  for (const Activation& each : activations) {
    if (each.name != otherwise) names.push_back(each.name);
  }
  return std::ranges::find(activations, names[layer.section.choice("activation", names)], &Activation::name)->of(x);
}

}  // namespace kiln::darknet
