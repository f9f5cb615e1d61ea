// The queue on a real GPU, as an application that has streams and memory of its own uses it.
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <thread>

#include "backend/cuda/card.h"
#include "backend/cuda/driver.h"
#include "backend/devices.h"
#include "compile/load.h"
#include "graph/builder.h"
#include "reference/reference.h"
#include "support/failure.h"
#include "support/gpu.h"

namespace kiln::cuda {
namespace {

constexpr int64_t rows = 96;
constexpr int64_t width = 128;
constexpr size_t bytes = rows * width * sizeof(float);

Tensor wave(const Ints& shape, int seed, double height = 1) {
  std::vector<double> values(element_count(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = height * std::sin(static_cast<double>(i * i % 1009) + seed);
  return Tensor::of_reals(DType::f32, shape, values);
}

Tensor input(int seed) { return wave({rows, width}, seed); }

class OnGpu : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string why;
    device_ = testing::try_open_cuda(&why);
    if (!device_ || !can_compile_cuda(&why)) GTEST_SKIP() << why;

    Value x = graph_.add(Input{"x", {DType::f32, {rows, width}}});
    for (int layer = 0; layer < 4; ++layer) {
      x = graph_.add(Norm{{1}, 1e-5}, {x + matmul(x, constant(graph_, wave({width, width}, layer, 0.1)))});
    }
    graph_.outputs.push_back({"y", x});
    const BuildSettings settings{.options = {.effort = 0}, .device = {"cuda"}, .timing_cache = ""};
    engine_ = load_engine(build_plan(graph_, settings, {}), settings.device, "", {});

    check(driver().primary_ctx_retain(&context_, find_card(0).handle), "open the GPU");
    scope_.emplace(context_);
    check(driver().stream_create(&stream_, stream_non_blocking), "create a stream");
  }

  void TearDown() override {
    if (stream_ != nullptr) driver().stream_destroy(stream_);
  }

  void upload(const Memory& to, int seed) const {
    check(driver().memcpy_async(to.get(), input(seed).bytes().data.get(), bytes, stream_), "upload");
  }

  Tensor download(const Memory& from) const {
    const Tensor tensor(DType::f32, {rows, width});
    check(driver().memcpy_async(tensor.strided().data, from.get(), bytes, stream_), "download");
    check(driver().stream_synchronize(stream_), "wait");
    return tensor;
  }

  /// On the context's own stream and memory.
  static Tensor plain_run(runtime::Context& context, int seed) {
    context.set_input(0, DType::f32, input(seed).bytes().data.get(), bytes);
    context.enqueue();
    return {DType::f32, {rows, width}, Blob::copy_of(context.output(0).bytes().view())};
  }

  Tensor expected(int seed) const {
    runtime::Context context(engine_);
    return plain_run(context, seed);
  }

  Graph graph_;
  std::shared_ptr<Device> device_;
  std::shared_ptr<const runtime::Engine> engine_;
  void* context_ = nullptr;
  std::optional<ContextScope> scope_;
  void* stream_ = nullptr;
};

TEST_F(OnGpu, APlainRunIsRight) {
  const Tensor want = reference::run(graph_, {{"x", input(1)}})[0];
  const Tensor got = expected(1);
  for (int64_t i = 0; i < want.count(); ++i) ASSERT_NEAR(got.real_at(i), want.real_at(i), 1e-4) << i;
}

TEST_F(OnGpu, FollowsTheCallersStreamAndChangingPointers) {
  constexpr int count = 20;  // More than a context keeps graphs for, so they are patched while runs are queued.
  runtime::Context context(engine_);
  std::vector<Memory> inputs;
  std::vector<Memory> outputs;
  for (int seed = 0; seed < count; ++seed) {
    upload(inputs.emplace_back(device_->allocate(bytes)), seed);
    context.bind_input(0, inputs.back().get(), bytes);
    context.bind_output(0, outputs.emplace_back(device_->allocate(bytes)).get(), bytes);
    context.enqueue(stream_);
  }
  for (int seed = 0; seed < count; ++seed) {
    const Tensor got = download(outputs[seed]);
    EXPECT_TRUE(got == expected(seed)) << seed;
  }
}

TEST_F(OnGpu, OutlivesTheCallersStream) {
  runtime::Context context(engine_);
  context.set_input(0, DType::f32, input(1).bytes().data.get(), bytes);
  context.enqueue(stream_);
  check(driver().stream_destroy(std::exchange(stream_, nullptr)), "destroy a stream");
  EXPECT_TRUE(context.output(0) == expected(1));
  context.set_input(0, DType::f32, input(2).bytes().data.get(), bytes);
  context.enqueue(nullptr);  // The default stream.
  EXPECT_TRUE(context.output(0) == expected(2));
}

TEST_F(OnGpu, LaunchesIntoTheCallersCapture) {
  runtime::Context context(engine_);
  const Memory x = device_->allocate(bytes);
  const Memory y = device_->allocate(bytes);
  context.bind_input(0, x.get(), bytes);
  context.bind_output(0, y.get(), bytes);

  const Driver& api = driver();
  void* graph = nullptr;
  void* executable = nullptr;
  CaptureMode usual = CaptureMode::global;
  check(api.thread_exchange_capture_mode(&usual), "be as strict as an application");
  check(api.stream_begin_capture(stream_, CaptureMode::global), "begin");
  context.enqueue(stream_);  // Its first, so it allocates too.
  check(api.stream_end_capture(stream_, &graph), "end");
  check(api.graph_instantiate(&executable, graph, 0), "instantiate");
  for (const int seed : {1, 2}) {
    upload(x, seed);
    check(api.graph_launch(executable, stream_), "launch");
    const Tensor got = download(y);
    EXPECT_TRUE(got == expected(seed));
  }
  api.graph_exec_destroy(executable);
  api.graph_destroy(graph);
}

TEST_F(OnGpu, FourThreadsGiveTheSameBits) {
  const std::array wanted{expected(0), expected(1), expected(2)};
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      for (int round = 0; round < 10; ++round) {  // Some make and drop contexts while others capture and run.
        runtime::Context context(engine_);
        for (int run = thread; run < thread + 6; ++run) EXPECT_TRUE(plain_run(context, run % 3) == wanted.at(run % 3));
      }
    });
  }
}

TEST_F(OnGpu, CarriesOnAfterRunningOutOfMemory) {
  EXPECT_TRUE(testing::fails_with([&] { device_->allocate(size_t{1} << 42); }, {"4.0 TiB are needed", "are free"}));
  EXPECT_TRUE(expected(1) == expected(1));
}

}  // namespace
}  // namespace kiln::cuda
