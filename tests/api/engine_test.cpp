#include <cstdio>
#include <fstream>
#include <iterator>
#include <optional>
#include <thread>

#include "public.h"

namespace api_test {
namespace {

constexpr size_t digit_pixels = 16 * 16;

const kiln::Plan& digits_plan() {
  static const kiln::Plan plan = kiln::build(kiln::Network::load(KILN_DIGITS), quick_cpu);
  return plan;
}

Floats scores_for(kiln::Context& context, int64_t batch, float phase = 0) {
  context.set_shape("image", {batch, 1, 16, 16});
  context.set_input("image", waves(batch * digit_pixels, phase));
  context.run();
  return floats_of(context, "scores");
}

Floats scores_of(const kiln::Plan& plan) {
  kiln::Context context{kiln::Engine(plan)};
  return scores_for(context, 2);
}

TEST(Network, DescribesItsPorts) {
  const kiln::Network network = kiln::Network::load(KILN_DIGITS);
  const kiln::Port input = network.inputs().at(0);
  EXPECT_EQ(input.name, "image");
  EXPECT_EQ(input.dtype, kiln::DType::f32);
  EXPECT_EQ(input.shape, (kiln::Shape{-1, 1, 16, 16}));
  EXPECT_EQ(input.dim_names[0], "batch");
  EXPECT_EQ(network.outputs().at(0).shape, (kiln::Shape{-1, 10}));
}

TEST(Network, LoadsFromMemoryThatIsThenFreed) {
  const kiln::Network network = [] {
    std::ifstream file(KILN_DIGITS, std::ios::binary);
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    return kiln::Network::from_bytes(std::as_bytes(std::span(bytes)));
  }();
  EXPECT_EQ(scores_of(kiln::build(network, quick_cpu)), scores_of(digits_plan()));
  EXPECT_TRUE(refused([] { kiln::Network::from_bytes({}); }, {"model in memory", "empty"}));
  EXPECT_TRUE(refused([] { kiln::Network::from_bytes(digits_plan().bytes()); }, {"is a plan"}));
}

TEST(Network, ABuildAddsToTheOptionsOfLoading) {
  const kiln::Network network = kiln::Network::load(KILN_DIGITS, {.outputs = {"/1/Relu_output_0"}});
  const kiln::Engine engine(kiln::build(network, {.device = "cpu",
                                                  .io_type = kiln::IoType::f16,
                                                  .io_layout = kiln::IoLayout::nhwc,
                                                  .shapes = {{"image", {3, 1, 16, 16}}},
                                                  .effort = 0}));
  EXPECT_EQ(engine.device(), "cpu");
  EXPECT_EQ(engine.inputs().at(0).shape, (kiln::Shape{3, 16, 16, 1}));
  EXPECT_EQ(engine.outputs().at(0).shape, (kiln::Shape{3, 16, 16, 16}));
  EXPECT_EQ(engine.outputs().at(0).dtype, kiln::dtype_of<kiln::Float16>());
  EXPECT_EQ(network.inputs().at(0).shape[0], -1);
}

TEST(Plan, SurvivesAFileAndMemory) {
  const std::string path = ::testing::TempDir() + "kiln_api_test.plan";
  digits_plan().save(path);
  EXPECT_EQ(scores_of(kiln::Plan::load(path)), scores_of(digits_plan()));
  std::remove(path.c_str());

  std::vector<std::byte> bytes = digits_plan().bytes();
  EXPECT_EQ(scores_of(kiln::Plan::from_bytes(bytes)), scores_of(digits_plan()));
  bytes[bytes.size() / 2] ^= std::byte{1};
  EXPECT_TRUE(refused([&] { kiln::Plan::from_bytes(bytes); }, {"plan in memory", "damaged"}));
  EXPECT_TRUE(refused([&] { kiln::Plan::load(path); }, {path}));
}

TEST(Logger, HearsMessagesAndCanCancel) {
  const kiln::Network network = kiln::Network::load(KILN_DIGITS);
  std::string heard;
  kiln::BuildOptions options{.device = "cpu", .precision = kiln::Precision::fp16, .timing_cache = ""};
  options.logger = {[&](kiln::Severity, std::string_view message) { heard += message; },
                    [](std::string_view, size_t, size_t) { return false; }};
  EXPECT_TRUE(refused([&] { kiln::build(network, options); }, {"cancelled"}, KILN_CANCELLED));
  EXPECT_NE(heard.find("FP32"), std::string::npos);

  options.logger.on_progress = [](std::string_view, size_t, size_t) -> bool { throw std::domain_error("mine"); };
  EXPECT_THROW(kiln::build(network, options), std::domain_error);
}

TEST(Context, ATakenOutputOutlivesLaterRunsAndTheContext) {
  std::optional<kiln::Context> context{kiln::Engine(digits_plan())};
  EXPECT_TRUE(refused([&] { context->take_output("scores"); }, {"scores", "run the network first"}));
  const Floats want = scores_for(*context, 2);
  const kiln::Buffer taken = context->take_output("scores");
  EXPECT_NE(scores_for(*context, 2, 1), want);
  context.reset();
  const auto* scores = static_cast<const float*>(taken.data());
  EXPECT_EQ(Floats(scores, scores + taken.bytes() / sizeof(float)), want);
}

TEST(Context, ManyThreadsShareOneEngine) {
  const kiln::Engine engine(digits_plan(), {.threads = 2});
  constexpr int threads = 8, batches = 3;
  std::vector<Floats> alone(threads * batches);
  kiln::Context single(engine);
  const auto job = [](kiln::Context& context, int number) {
    return scores_for(context, 1 + number % batches, static_cast<float>(number));
  };
  for (int number = 0; number < threads * batches; ++number) alone[number] = job(single, number);

  std::vector<std::jthread> workers;
  for (int thread = 0; thread < threads; ++thread) {
    workers.emplace_back([&, thread] {
      kiln::Context context(engine);
      for (int run = 0; run < 30; ++run) {
        const int number = thread * batches + run % batches;
        ASSERT_TRUE(near(job(context, number), alone[number]));
      }
    });
  }
}

TEST(Context, UsesBoundMemory) {
  kiln::Context context{kiln::Engine(digits_plan())};
  const Floats first = scores_for(context, 2, 1), second = scores_for(context, 2, 2);
  Floats input = waves(2 * digit_pixels, 1), output(20);
  context.bind("image", input.data(), input.size() * sizeof(float));
  context.bind("scores", output.data(), output.size() * sizeof(float));
  context.enqueue(nullptr);
  context.wait();
  EXPECT_EQ(output, first);
  std::ranges::copy(waves(2 * digit_pixels, 2), input.begin());
  context.run();
  EXPECT_EQ(output, second);
  EXPECT_EQ(context.input_shape(0), (kiln::Shape{2, 1, 16, 16}));
  EXPECT_EQ(context.output_shape("scores"), (kiln::Shape{2, 10}));
}

TEST(Context, ExplainsMistakesAndStaysUsable) {
  kiln::Context context{kiln::Engine(digits_plan())};
  EXPECT_TRUE(refused([&] { context.run(); }, {"\"image\""}));
  EXPECT_TRUE(refused([&] { context.set_shape("picture", {1}); }, {"\"picture\"", "\"image\""}));
  EXPECT_TRUE(refused([&] { context.bind("picture", nullptr, 0); }, {"\"image\"", "\"scores\""}));
  EXPECT_TRUE(refused([&] { context.set_shape(1, {1}); }, {"no input 1"}));
  EXPECT_TRUE(refused([&] { context.set_shape(0, {1, 3, 16, 16}); }, {"[1, 3, 16, 16]", "[batch, 1, 16, 16]"}));
  context.set_shape(0, {1, 1, 16, 16});
  EXPECT_TRUE(refused([&] { context.set_input(0, Floats(100)); }, {"f32[1, 1, 16, 16]", "1024", "400"}));
  EXPECT_TRUE(refused([&] { context.set_input(0, std::vector<uint8_t>(256)); }, {"f32", "u8", "1024", "256"}));
  EXPECT_TRUE(refused([&] { context.output<float>(0); }, {"run"}));
  EXPECT_EQ(scores_for(context, 2), scores_of(digits_plan()));
  EXPECT_TRUE(refused([&] { context.output<double>(0); }, {"\"scores\"", "f32", "f64"}));
}

TEST(Context, TakesPixelsAsTheyLie) {
  kiln::Network net;
  net.output("y", net.input("x", kiln::DType::f32, {"n", 3, 2, 1}));
  kiln::BuildOptions options = quick_cpu;
  options.preprocessing = {.scale = 0.5, .mean = {1, 0, 0}};
  const kiln::Plan plan = kiln::Plan::from_bytes(kiln::build(net, options).bytes());
  kiln::Context context{kiln::Engine(plan)};
  const Floats want{0, 3, 2, 5, 3, 6};

  const std::array<uint8_t, 6> rgb{2, 4, 6, 8, 10, 12};
  const kiln::Image plain(rgb.data(), 1, 2, 3, kiln::PixelFormat::rgb8);
  context.set_image("x", plain);
  context.run();
  EXPECT_EQ(floats_of(context), want);

  const std::array<uint8_t, 12> padded_bitmap{12, 10, 8, 255, 99, 99, 99, 99, 6, 4, 2, 255};
  context.set_images("x", std::array{plain, kiln::Image(&padded_bitmap[8], 1, 2, -8, kiln::PixelFormat::bgra8)});
  context.run();
  EXPECT_TRUE(std::ranges::equal(context.output<float>(0).subspan(6), want));
  EXPECT_TRUE(
      refused([&] { context.set_image(0, {rgb.data(), 2, 1, 2, kiln::PixelFormat::rgb8}); }, {"\"x\"", "pitch"}));

  const std::array<uint8_t, 8> palette{12, 10, 8, 0, 6, 4, 2, 0};
  const std::array<uint8_t, 2> indices{1, 0};
  kiln::Image indexed(indices.data(), 1, 2, 1, kiln::PixelFormat::palette8);
  EXPECT_TRUE(refused([&] { context.set_image(0, indexed); }, {"\"x\"", "palette"}));
  indexed.palette = palette.data();
  indexed.colours = 2;
  context.set_image(0, indexed);
  context.run();
  EXPECT_EQ(floats_of(context), want);
  EXPECT_EQ(context.image_region(0).y(0.5), 1);
  EXPECT_TRUE(refused([&] { context.set_input(0, rgb); }, {"set_image"}));

  const std::array<uint8_t, 2> luma{81, 81}, red{90, 240};
  kiln::Image planar(luma.data(), 1, 2, 1, kiln::PixelFormat::nv12);
  planar.chroma = red.data();
  planar.chroma_pitch = 2;
  context.set_image(0, planar);
  context.run();
  EXPECT_EQ(floats_of(context), (Floats{126, 126, 0, 0, 0, 0}));

  const kiln_image shorter{offsetof(kiln_image, palette), rgb.data(), 1, 2, 3, KILN_RGB8};
  EXPECT_EQ(kiln_context_set_images(context.get(), 0, &shorter, 1), KILN_OK);

  kiln::Context swapped{kiln::Engine(plan, {.preprocessing = {.channels = kiln::Channels::bgr}})};
  swapped.set_image(0, plain);
  swapped.run();
  EXPECT_EQ(floats_of(swapped), (Floats{2, 5, 2, 5, 1, 4}));
}

}  // namespace
}  // namespace api_test
