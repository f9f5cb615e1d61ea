// Plugins for the tests: each uses another part of the interface, or misuses it.
#include <algorithm>
#include <stdexcept>

#include "kiln/plugin.hpp"

#ifndef VERSION
#define VERSION 1
#endif

namespace {

using kiln::plugin::Call;
using kiln::plugin::Node;
using kiln::plugin::Rule;

/// Gives its input times `gain`, by way of the scratch memory, and the sum of each row.
class Scale {
 public:
  static constexpr const char* name = "Scale";
  static constexpr const char* domain = "test";
  static constexpr int64_t version = VERSION;

  explicit Scale(const Node& node) : gain_(node.number("gain", 1.0F)) {
    if (gain_ == 0) throw std::invalid_argument("the gain must not be 0");
  }
  static void infer(Rule& rule) {
    const kiln::plugin::Sizes x = rule.shape(0);
    rule.set_output(0, KILN_F32, x);
    rule.set_output(1, KILN_F32, {x.at(0)});
    rule.set_scratch(x.at(0) * x.at(1) * 4);
  }
  void run_cpu(Call& call) const {
    const kiln::plugin::Tensor x = call.input(0);
    if (x.data<float>()[0] < 0) throw std::domain_error("the first element is negative");
    auto* scaled = static_cast<float*>(call.scratch());
    std::transform(x.data<float>(), x.data<float>() + x.count(), scaled, [&](float value) { return value * gain_; });
    std::copy_n(scaled, x.count(), call.output(0).data<float>());
    std::fill_n(call.output(1).data<float>(), x.shape[0], 0);
    for (int64_t i = 0; i < x.count(); ++i) call.output(1).data<float>()[i / x.shape[1]] += scaled[i];
  }

 private:
  float gain_;
};

/// The elements above 0. With the attribute `rank` it asks for a shape that its rule did not give.
struct Positives {
  static constexpr const char* name = "Positives";
  static constexpr const char* domain = "test";

  static void infer(Rule& rule) { rule.set_output(0, KILN_F32, {rule.from_data(8)}); }
  static void run_cpu(Call& call) {
    const std::span<const float> x(call.input(0).data<float>(), call.input(0).count());
    const auto is_positive = [](float value) { return value > 0; };
    const std::vector<int64_t> shape(call.number("rank", 1), std::ranges::count_if(x, is_positive));
    std::ranges::copy_if(x, call.allocate(0, shape).data<float>(), is_positive);
  }
};

}  // namespace

#ifdef OTHER_ABI
extern "C" const kiln_plugin* const* kiln_plugins() {
  static const kiln_plugin plugin{.size = sizeof plugin, .abi = KILN_PLUGIN_ABI + 1, .name = "Scale"};
  static const std::array<const kiln_plugin*, 2> list{&plugin};
  return list.data();
}
#else
KILN_PLUGINS(Scale, Positives)
#endif
