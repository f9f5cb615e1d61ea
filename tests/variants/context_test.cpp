// Contexts of an engine with variants, on a device that behaves as a GPU does.
#include <atomic>
#include <thread>

#include "backend/devices.h"
#include "compile/tuner.h"
#include "graph/builder.h"
#include "runtime/variants.h"
#include "support/failure.h"
#include "support/simulated_device.h"

namespace kiln::runtime {
namespace {

using testing::fails_with;

Tensor vector_of(const std::vector<double>& values) {
  return Tensor::of_reals(DType::f32, {std::ssize(values)}, values);
}

/// y = x + shift with `rank` axes, where both numbers are asked for: first the rank, and unless that is 1 the shift.
class Varying : public ::testing::Test {
 protected:
  void start(const std::shared_ptr<Device>& on) {
    device = on;
    const auto build = [this](const std::vector<Tensor>& answers) { return variant_for(answers); };
    engine = std::make_shared<const Engine>(
        std::make_unique<const Variants>(variant_for({}), open_outputs({"", {{"y", DType::f32}}}), build));
    builds = 0;
  }
  void SetUp() override { start(std::make_shared<testing::SimulatedDevice>()); }

  Variant variant_for(const std::vector<Tensor>& answers) {
    ++builds;
    const auto graph = std::make_shared<Graph>();
    const Value x = graph->add(Input{"x", {DType::f32, {Dim::symbol("n")}}});
    const std::vector<Value> numbers{graph->add(Input{"rank", {DType::i64, {}}}),
                                     graph->add(Input{"shift", {DType::i64, {}}})};
    const int64_t rank = answers.empty() ? 0 : answers[0].integer_at(0);
    if (rank < 0) fail("a rank cannot be negative");
    const bool asks = answers.size() < (rank == 1 ? 1 : 2);
    const double shift = answers.size() == 2 ? answers[1].real_at(0) : 0;
    graph->outputs = {{"y", asks ? numbers[answers.size()] : with_rank(x + shift, rank)}};
    const PlanData plan{graph, {.effort = 0}};
    TimingCache cache("", {});
    const Tuning tuning = tune(*graph, plan.options, device->target(), device.get(), cache, false, {});
    return {std::make_shared<const Engine>(plan, tuning, device), asks, answers};
  }

  static void feed(Context& context, const std::vector<float>& x, int64_t rank, int64_t shift) {
    context.set_shape(0, {std::ssize(x)});
    context.set_input(0, DType::f32, x.data(), x.size() * sizeof(float));
    context.set_input(1, DType::i64, &rank, sizeof(rank));
    context.set_input(2, DType::i64, &shift, sizeof(shift));
  }
  static Tensor result(Context& context, const std::vector<float>& x, int64_t rank, int64_t shift) {
    feed(context, x, rank, shift);
    context.enqueue();
    return context.output(0);
  }
  Tensor read_back(const void* data, int64_t count) const {
    Tensor values(DType::f32, {count});
    const auto queue = device->make_queue();
    queue->copy(values.strided().data, data, values.bytes().size);
    queue->wait();
    return values;
  }

  std::shared_ptr<Device> device;
  std::shared_ptr<const Engine> engine;
  std::atomic<int> builds = 0;
};

TEST_F(Varying, EachAnswerIsBuiltOnceForAllContexts) {
  Context first(engine);
  Context second(engine);
  EXPECT_EQ(result(first, {1, 2}, 1, 5), vector_of({1, 2}));
  EXPECT_EQ(builds, 1);
  EXPECT_EQ(result(first, {1, 2}, 2, 5), vector_of({6, 7}).reshaped({1, 2}));
  EXPECT_EQ(result(first, {1, 2, 3}, 2, 6), vector_of({7, 8, 9}).reshaped({1, 3}));
  EXPECT_EQ(first.output_shape(0), (Ints{1, 3}));
  EXPECT_EQ(builds, 4);
  EXPECT_EQ(result(second, {4}, 2, 5), vector_of({9}).reshaped({1, 1}));
  EXPECT_EQ(result(first, {4}, 1, 0), vector_of({4}));
  EXPECT_EQ(builds, 4);
}

TEST_F(Varying, TheVariantUsedLongestAgoGoes) {
  Context context(engine);
  for (size_t shift = 0; shift < Variants::most_kept; ++shift) {
    result(context, {1}, 2, shift);
    result(context, {1}, 1, 0);
  }
  builds = 0;
  result(context, {1}, 2, Variants::most_kept - 1);
  EXPECT_EQ(builds, 0);
  EXPECT_EQ(result(context, {1}, 2, 0).real_at(0), 1);
  EXPECT_EQ(builds, 1);
}

TEST_F(Varying, ThreadsShareTheirBuilds) {
  start(open_cpu(1));
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([this, thread] {
      Context context(engine);
      for (int run = thread; run < thread + 12; ++run)
        EXPECT_EQ(result(context, {1}, 2, run % 3).real_at(0), 1 + run % 3);
    });
  }
  threads.clear();
  EXPECT_EQ(builds, 4);
}

TEST_F(Varying, RunsOnTheCallersMemory) {
  Context source(engine);
  result(source, {1, 2, 3}, 1, 0);
  const Blob x = source.take_output(0);
  result(source, {7, 7, 7}, 2, 0);
  const Memory y = device->allocate(64);

  Context context(engine);
  feed(context, {0, 0}, 2, 10);
  context.bind_input(0, x.data.get(), x.size);
  context.bind_output(0, y.get(), 64);
  context.enqueue();
  context.wait();
  EXPECT_EQ(read_back(y.get(), 2), vector_of({11, 12}));
  context.bind_output(0, y.get(), 4);
  EXPECT_TRUE(fails_with([&] { context.enqueue(); }, {"\"y\"", "8 bytes"}));
  context.bind_output(0, y.get(), 8);
  context.enqueue();
  context.wait();
  context.bind_output(0, nullptr, 0);
  EXPECT_TRUE(fails_with([&] { context.output(0); }, {"\"y\"", "no value"}));
}

TEST_F(Varying, ARunInFlightKeepsItsInputs) {
  Context context(engine);
  feed(context, {1, 2}, 2, 1);
  context.enqueue();
  feed(context, {5, 6, 7}, 1, 0);
  EXPECT_EQ(context.output(0), vector_of({2, 3}).reshaped({1, 2}));
}

TEST_F(Varying, MistakesAreNamedAndLeaveItUsable) {
  Context context(engine);
  EXPECT_TRUE(engine->outputs().at(0).open_rank);
  EXPECT_TRUE(fails_with([&] { context.output_shape(0); }, {"\"y\"", "run the network first"}));
  EXPECT_TRUE(fails_with([&] { context.output(1); }, {"no output 1"}));
  EXPECT_TRUE(fails_with([&] { context.set_input(3, DType::f32, "", 0); }, {"no input 3"}));
  EXPECT_TRUE(fails_with([&] { context.set_input(1, DType::i32, "1234", 4); }, {"\"rank\"", "i64", "i32"}));
  context.set_shape(0, {1});
  EXPECT_TRUE(fails_with([&] { context.enqueue(); }, {"\"x\"", "no data"}));
  result(context, {1, 2}, 1, 0);
  context.set_shape(0, {1});
  EXPECT_TRUE(fails_with([&] { context.enqueue(); }, {"\"x\"", "4 bytes", "8 were"}));
  EXPECT_TRUE(fails_with([&] { result(context, {1}, -1, 0); }, {"cannot be negative"}));
  EXPECT_TRUE(fails_with([&] { context.output(0); }, {"run the network first"}));
  EXPECT_EQ(result(context, {1}, 1, 0), vector_of({1}));
}

TEST_F(Varying, ProfileAndMemoryCountEveryQuestion) {
  Context context(engine);
  feed(context, {1, 2}, 2, 1);
  EXPECT_EQ(context.profile().size(), 3);
  EXPECT_EQ(context.memory().ports, 8 + 2 * 8 + 2 * 8 + 8);
}

}  // namespace
}  // namespace kiln::runtime
