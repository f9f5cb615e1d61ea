#include <algorithm>
#include <cstring>
#include <thread>

#include "api/steps.h"
#include "backend/devices.h"
#include "image/preprocess.h"
#include "reference/reference.h"
#include "support/failure.h"
#include "support/gpu.h"
#include "support/networks.h"
#include "support/simulated_device.h"

namespace {
thread_local size_t host_allocations = 0;
}

// Counts the allocations of this program.
void* operator new(size_t bytes) {
  ++host_allocations;
  if (void* memory = std::malloc(bytes + 1)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace kiln::testing {
namespace {

using runtime::Context;

/// Two inputs of f32[batch, 4], and one such output.
class Contexts : public ::testing::Test, public Net {
 protected:
  Contexts() {
    const Dim batch = Dim::symbol("batch");
    const Value hidden = relu(matmul(input({batch, 4}), weights({4, 64})));
    output(matmul(hidden, weights({64, 4})) + input({batch, 4}));
  }

  std::shared_ptr<SimulatedDevice> device = std::make_shared<SimulatedDevice>();
};

/// y = x, of f32[batch, 3, 5, 7].
class ImageContexts : public ::testing::Test, public Net {
 protected:
  ImageContexts() {
    output(input({Dim::symbol("batch"), 3, 5, 7}));
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<uint8_t>(i * i % 251);
  }

  /// Dense, bottom-up, a narrow region, and NV12 with its planes apart.
  static std::array<image::Pixels, 4> frames(const uint8_t* at) {
    using enum image::PixelFormat;
    return {{{at, 11, 9, 33, rgb8},
             {at + 960, 9, 25, -40, bgra8},
             {at + 900, 6, 10, -100, bgr8},
             {at, 13, 7, 16, nv12, nullptr, 0, at + 500, 50}}};
  }

  Tensor seen(Context& context, std::span<const image::Pixels> images) const {
    context.set_images(0, images, how);
    context.enqueue();
    return context.output(0);
  }

  std::array<uint8_t, 1000> bytes{};
  image::Preprocessing how{.fit = image::Fit::letterbox};
};

TEST_F(ImageContexts, AGpuCopiesHostPixelsAndReadsItsOwnInEveryRun) {
  const auto gpu = std::make_shared<SimulatedDevice>();
  Context host(engine_for(*this, open_cpu(1))), context(engine_for(*this, gpu));
  EXPECT_EQ(seen(context, frames(bytes.data())), seen(host, frames(bytes.data())));

  const int allocations = gpu->allocations;
  auto shuffled = frames(bytes.data());
  std::ranges::reverse(shuffled);
  EXPECT_EQ(seen(context, shuffled), seen(host, shuffled));
  EXPECT_EQ(gpu->allocations, allocations);

  const Memory resident = gpu->allocate(bytes.size());
  context.set_images(0, frames(reinterpret_cast<const uint8_t*>(resident.get())), how);
  std::memcpy(gpu->real(resident.get()), bytes.data(), bytes.size());
  context.enqueue();
  EXPECT_EQ(context.output(0), seen(host, frames(bytes.data())));
}

TEST_F(ImageContexts, AnInputIsReadBackAsTheRunSawIt) {
  Context context(engine_for(*this, std::make_shared<SimulatedDevice>()));
  const Tensor preprocessed = seen(context, frames(bytes.data())).converted(DType::f64);
  context.set_images(0, frames(bytes.data() + 1), how);
  context.enqueue();
  const Tensor next = context.input(0);
  EXPECT_EQ(next, context.output(0));
  EXPECT_NE(next.converted(DType::f64), preprocessed);

  const Tensor first = preprocessed.converted(DType::f32);
  context.set_input(0, DType::f32, first.bytes().data.get(), first.bytes().size);
  context.enqueue();
  EXPECT_EQ(context.input(0), first);
}

TEST_F(ImageContexts, ASteadyRunAllocatesNothing) {
  Context context(engine_for(*this, open_cpu(1)));
  auto images = frames(bytes.data());
  size_t before = 0;
  for (int run = 0; run < 4; ++run) {
    if (run == 2) before = host_allocations;
    std::ranges::reverse(images);
    context.set_images(0, images, how);
    context.enqueue();
  }
  EXPECT_EQ(host_allocations, before);
}

TEST_F(Contexts, ShapesComeAndGo) {
  Context context(engine_for(*this, device));
  for (const int64_t batch : {1, 8, 3, 8, 1, 40}) EXPECT_TRUE(runs_right(context, *this, {{"batch", batch}}));
  EXPECT_EQ(context.output_shape(0), (Ints{40, 4}));
  EXPECT_EQ(context.memory().arena, 40 * 64 * 4);
  EXPECT_EQ(context.memory().ports, 3 * 40 * 4 * 4);
  EXPECT_EQ(context.memory().weights, 2 * 4 * 64 * 4);
}

TEST_F(Contexts, KnownShapesAreNotRecordedAgain) {
  Context context(engine_for(*this, device));
  for (const int64_t batch : {8, 3}) EXPECT_TRUE(runs_right(context, *this, {{"batch", batch}}));
  const int allocations = device->allocations;
  for (const int64_t batch : {8, 3, 3, 8}) EXPECT_TRUE(runs_right(context, *this, {{"batch", batch}}));
  EXPECT_EQ(device->recordings, 2);
  EXPECT_EQ(device->allocations, allocations);
}

TEST_F(Contexts, ASteadyRunAllocatesNothingOnTheHost) {
  Context context(engine_for(*this, open_cpu(1)));
  const Tensor x = noise(DType::f32, {2, 4}, 1);
  std::array<float, 8> y{};
  context.bind_output(0, y.data(), sizeof y);
  size_t before = 0;
  for (int run = 0; run < 4; ++run) {
    if (run == 2) before = host_allocations;
    api::set_tensor(context, 0, x);
    api::set_tensor(context, 1, x);
    context.enqueue();
    context.wait();
  }
  EXPECT_EQ(host_allocations, before);
}

TEST(GpuContexts, ASteadyRunAllocatesNothing) {
  std::string why;
  const std::shared_ptr<Device> gpu = try_open_cuda(&why);
  if (!gpu) GTEST_SKIP() << why;
  for (const int layers : {1, 5}) {  // Launched directly, and as a graph.
    const Net net;
    Value x = net.input({2, 64});
    for (int layer = 0; layer < layers; ++layer) x = matmul(x, net.weights({64, 64}));
    net.output(x);
    Context context(engine_for(net, gpu));
    const Memory from = gpu->allocate(512);
    const Memory to = gpu->allocate(512);
    context.bind_input(0, from.get(), 512);
    context.bind_output(0, to.get(), 512);
    context.enqueue();
    const size_t before = host_allocations;  // Device memory would take some for its handle.
    for (int run = 0; run < 100; ++run) context.enqueue();
    context.wait();
    EXPECT_EQ(host_allocations, before);
  }
}

TEST_F(Contexts, TheArenaMovesOnlyAfterQueuedRuns) {
  Context context(engine_for(*this, device));
  const Memory memory = device->allocate(4096);
  context.bind_input(0, memory.get(), 1024);
  context.bind_input(1, memory.get() + 1024, 1024);
  context.bind_output(0, memory.get() + 2048, 1024);
  for (const int64_t batch : {1, 16, 64, 1}) {
    context.set_shape(0, {batch, 4});
    context.enqueue();
  }
  context.wait();
  EXPECT_EQ(device->launches, 8);
}

TEST_F(Contexts, TheCallersMemoryMayLieAnywhereAndOldProgramsAreRecycled) {
  Context context(engine_for(*this, device));
  const auto inputs = inputs_at({{"batch", 2}});
  const Tensor want = reference::run(*graph, inputs)[0];
  const Memory memory = device->allocate(1024);
  api::set_tensor(context, 1, inputs.at("x1"));
  for (int offset = 0; offset < 200; offset += 4) {
    std::memset(device->real(memory.get()), 0xFF, 1024);
    std::memcpy(device->real(memory.get() + offset), inputs.at("x0").bytes().data.get(), 32);
    std::byte* result = memory.get() + 512 + offset;
    context.bind_input(0, memory.get() + offset, 32);
    context.bind_output(0, result, 32);
    context.enqueue();
    ASSERT_TRUE(is_close(context.output(0), want, 1e-5));
    ASSERT_EQ(std::memcmp(device->real(result), context.output(0).bytes().data.get(), 32), 0);
  }
  EXPECT_EQ(device->recordings, 14);  // 13 aligned places, and its own memory.
  EXPECT_EQ(device->recycled, 6);
}

TEST_F(Contexts, BadCallsAreExplainedAndLeaveItUsable) {
  Context context(engine_for(*this, device, {.effort = 0, .dims = {{"batch", {2, 4, 8}}}}));
  const Tensor x = noise(DType::f32, {2, 4}, 1);
  const void* data = x.bytes().data.get();
  EXPECT_TRUE(fails_with([&] { context.enqueue(); }, {"\"x0\"", "\"batch\" has no size"}));
  EXPECT_TRUE(fails_with([&] { context.set_shape(2, {}); }, {"no input 2"}));
  EXPECT_TRUE(fails_with([&] { context.set_shape(0, {2}); }, {"\"x0\"", "2 axes, not 1"}));
  EXPECT_TRUE(fails_with([&] { context.set_shape(0, {2, 5}); }, {"axis 1 is fixed at 4"}));
  EXPECT_TRUE(fails_with([&] { context.set_shape(0, {9, 4}); }, {"from 2 to 8", "--dim"}));
  context.set_shape(0, {2, 4});
  EXPECT_TRUE(fails_with([&] { context.set_input(0, DType::f32, data, 16); }, {"f32[2, 4]", "32 bytes", "16 were"}));
  EXPECT_TRUE(fails_with([&] { context.set_input(0, DType::f16, data, 16); }, {"f32[2, 4]", "f16 was received"}));
  EXPECT_TRUE(fails_with([&] { context.output(0); }, {"\"y0\"", "run the network"}));
  api::set_tensor(context, 0, x);
  EXPECT_TRUE(fails_with([&] { context.enqueue(); }, {"\"x1\" has no data"}));
  api::set_tensor(context, 1, noise(DType::f32, {3, 4}, 1));
  EXPECT_TRUE(fails_with([&] { context.enqueue(); }, {"2 in input \"x0\" but 3 in input \"x1\""}));
  context.set_shape(0, {3, 4});
  EXPECT_TRUE(fails_with([&] { context.enqueue(); }, {"\"x0\"", "48 bytes", "32 were"}));
  const Memory memory = device->allocate(64);
  context.bind_input(0, memory.get(), 48);
  context.bind_output(0, memory.get() + 16, 48);
  EXPECT_TRUE(fails_with([&] { context.enqueue(); }, {"\"y0\" overlaps input \"x0\""}));
  context.bind_output(0, nullptr, 0);
  EXPECT_TRUE(runs_right(context, *this, {{"batch", 4}}));
}

TEST_F(Contexts, TheGraphsChecksAreTested) {
  output(reshape(graph->inputs()[0], {floor_div(Dim::symbol("batch"), 3), 12}));
  const auto engine = engine_for(*this, device);
  EXPECT_EQ(engine->dims().at("batch").usual, 3);
  Context context(engine);
  EXPECT_TRUE(fails_with([&] { runs_right(context, *this, {{"batch", 4}}); }, {"batch = 4", "batch = 3 would do"}));
  EXPECT_TRUE(runs_right(context, *this, {{"batch", 6}}));
}

TEST_F(Contexts, ItOutlivesALackOfMemory) {
  device->memory_limit = 20000;
  Context context(engine_for(*this, device));
  EXPECT_TRUE(runs_right(context, *this, {{"batch", 2}}));
  EXPECT_TRUE(fails_with([&] { runs_right(context, *this, {{"batch", 100}}); }, {"out of memory"}));
  EXPECT_TRUE(fails_with([&] { context.output(0); }, {"has no value"}));
  EXPECT_TRUE(runs_right(context, *this, {{"batch", 2}}));
}

TEST_F(Contexts, ScratchIsPartOfTheArena) {
  device->kernels = {{.name = "roomy", .scratch_bytes = 1024}};
  Context context(engine_for(*this, device));
  EXPECT_TRUE(runs_right(context, *this, {{"batch", 1}}));
  EXPECT_EQ(context.memory().arena, 256 + 1024);
}

TEST_F(Contexts, TheProfileLeavesOutTheCostOfLaunching) {
  device->kernels = {{.name = "quick", .seconds = [](const Bindings&) { return 2e-6; }}};
  Context context(engine_for(*this, device));
  ASSERT_TRUE(runs_right(context, *this, {{"batch", 2}}));
  const std::vector<runtime::LayerProfile> layers = context.profile();
  ASSERT_EQ(layers.size(), 2);
  EXPECT_EQ(layers[0].op, "MatMul");
  EXPECT_EQ(layers[0].kernel, "quick");
  EXPECT_EQ(layers[0].flops, 2 * 2 * 4 * 64);
  EXPECT_NEAR(layers[0].seconds, 2e-6, 1e-9);
  EXPECT_DOUBLE_EQ(layers[0].floor_seconds, (8 + 256 + 128) * 4 / 1e11);
}

TEST_F(Contexts, ManyThreadsShareAnEngine) {
  for (const std::shared_ptr<Device>& each : {std::shared_ptr<Device>(device), open_cpu(2)}) {
    const auto engine = engine_for(*this, each);
    std::vector<std::jthread> threads;
    for (int64_t thread = 0; thread < 6; ++thread) {
      threads.emplace_back([&, thread] {
        Context context(engine);
        for (int64_t run = 0; run < 20; ++run)
          EXPECT_TRUE(runs_right(context, *this, {{"batch", (thread + run) % 9 + 1}}));
      });
    }
  }
}

TEST(EmptyTensors, SkipTheirGroups) {
  const Net net;
  const Value x = relu(net.input({Dim::symbol("count", {0, 8}), 4}));
  net.output(x);
  net.output(reduce(Reduce::Kind::sum, x, {0}));
  const auto device = std::make_shared<SimulatedDevice>();
  Context context(engine_for(net, device));
  EXPECT_TRUE(runs_right(context, net, {{"count", 0}}));
  EXPECT_EQ(device->launches, 1);
}

}  // namespace
}  // namespace kiln::testing
