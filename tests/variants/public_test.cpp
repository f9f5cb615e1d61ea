#include "api/public.h"
#include "variants/model.h"

namespace api_test {
namespace {

TEST(Specialising, WorksThroughThePublicHeaderFromAPlanAlone) {
  std::string warnings;
  const auto stored = [&] {
    const std::string model = unsqueezing_model();
    const auto network = kiln::Network::from_bytes(std::as_bytes(std::span(model)));
    EXPECT_TRUE(network.outputs().at(0).open_rank);
    kiln::BuildOptions options = quick_cpu;
    options.dims = {{"n", {1, 2, 4}}};
    options.logger.on_message = [&](auto /*severity*/, std::string_view text) { warnings += text; };
    return kiln::build(network, options).bytes();
  }();
  EXPECT_NE(warnings.find("Unsqueeze"), std::string::npos) << warnings;

  const kiln::Engine engine(kiln::Plan::from_bytes(stored), {.timing_cache = ""});
  const kiln::Port port = engine.outputs().at(0);
  EXPECT_TRUE(port.open_rank && port.shape.empty() && port.dtype == kiln::DType::f32);
  kiln::Context context(engine);
  EXPECT_TRUE(refused([&] { context.output_shape("y"); }, {"\"y\"", "run the network first"}));
  EXPECT_TRUE(refused([&] { context.set_shape("x", {5, 3}); }, {"\"n\"", "from 1 to 4"}));
  context.set_shape("x", {2, 3});
  context.set_input("x", waves(6));
  const auto run_with = [&](int64_t axis) {
    context.set_input("axes", std::vector{axis});
    context.run();
    return context.output_shape("y");
  };
  EXPECT_EQ(run_with(0), (kiln::Shape{1, 2, 3}));
  EXPECT_TRUE(refused([&] { run_with(7); }, {"plan in memory", "Unsqueeze", "7"}));
  EXPECT_EQ(run_with(-1), (kiln::Shape{2, 3, 1}));
  EXPECT_EQ(floats_of(context), waves(6));
}

}  // namespace
}  // namespace api_test
