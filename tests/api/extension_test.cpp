// Plugins and samples, as a program that links the library gives them.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "kiln/kiln.hpp"
#include "kiln/plugin.hpp"

namespace {

/// The elements above an attribute.
struct Above {
  static constexpr const char* name = "Above";
  static void infer(kiln::plugin::Rule& rule) { rule.set_output(0, KILN_F32, {rule.from_data(2)}); }
  static void run_cpu(kiln::plugin::Call& call) {
    const std::span<const float> x(call.input(0).data<float>(), call.input(0).count());
    const auto passes = [least = call.number("least", 0.0F)](float value) { return value > least; };
    std::ranges::copy_if(x, call.allocate(0, {std::ranges::count_if(x, passes)}).data<float>(), passes);
  }
};

kiln::Value above(kiln::Network& network, kiln::Value x, double least) {
  const kiln_attribute attribute{"least", KILN_NUMBERS, KILN_F64, 0, nullptr, &least, sizeof least};
  const auto input = static_cast<kiln_value>(x);
  kiln_value output = -1;
  EXPECT_EQ(kiln_add_plugin(network.get(), "", "Above", &input, 1, &attribute, 1, &output, 1), KILN_OK)
      << kiln_last_error();
  return static_cast<kiln::Value>(output);
}

TEST(Extension, APluginIsALayerOnceItIsRegistered) {
  kiln::plugin::register_plugin<Above>();
  kiln::Network network;
  network.output("y", above(network, above(network, network.input("x", kiln::DType::f32, {4}), 1), 2));
  const std::vector<std::byte> plan = kiln::build(network, {.device = "cpu", .effort = 0}).bytes();

  kiln::Context context{kiln::Engine(kiln::Plan::from_bytes(plan))};
  ASSERT_EQ(kiln_unregister_plugin("", "Above"), KILN_OK);
  context.set_input("x", std::vector<float>{4, 1, 2, 3});
  context.run();
  EXPECT_THAT(context.output<float>(0), testing::ElementsAre(4, 3));
  EXPECT_THAT([&] { kiln::Engine(kiln::Plan::from_bytes(plan)); },
              testing::ThrowsMessage<kiln::Error>(testing::HasSubstr("\"Above\"")));
}

TEST(Extension, SamplesAreGivenByTheNameOfTheirInput) {
  kiln::Network network;
  network.output("y", network.softmax(network.input("x", kiln::DType::f32, {2}), 0));
  const std::vector<float> values{1e5, 1};
  std::string said;
  kiln::BuildOptions options{.device = "cpu", .precision = kiln::Precision::fp16, .effort = 0};
  options.logger.on_message = [&](kiln::Severity, std::string_view text) { said += text; };
  options.calibrate = {{{"x", {values, {2}}}}};
  kiln::build(network, options);
  EXPECT_THAT(said, testing::HasSubstr("keeping 1 in FP32 for overflow"));
  options.calibrate = {{{"other", {values, {2}}}}};
  EXPECT_THAT([&] { kiln::build(network, options); },
              testing::ThrowsMessage<kiln::Error>(testing::HasSubstr("input \"x\"")));
}

}  // namespace
