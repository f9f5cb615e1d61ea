// Whole builds, on every device that this machine has.
#include "compile/build.h"

#include <algorithm>
#include <random>

#include "backend/devices.h"
#include "compile/load.h"
#include "optimize/lower.h"
#include "runtime/scheduling.h"
#include "support/failure.h"
#include "support/gpu.h"
#include "support/networks.h"
#include "support/simulated_device.h"

namespace kiln::testing {
namespace {

/// Values of four axes, the first of which is the batch, put through views, concats and a few of every operator.
class RandomNet : public Net {
 public:
  explicit RandomNet(uint32_t seed) : random_(seed) {
    values_.push_back(input({seed % 2 == 0 ? Dim(1 + below(2)) : Dim::symbol("batch"), below(2) == 0 ? 3 : 8, 4,
                             seed % 4 == 3 ? Dim::symbol("side") : Dim(2 + below(3))}));
    while (values_.size() < 12) {
      const Value next = grow(below(3) == 0 ? any() : values_.back());
      if (next && product(next.shape()).evaluate({{"batch", 1}, {"side", 3}}) <= 600) values_.push_back(next);
    }
    output(values_.back());
    for (int64_t more = below(3); more > 0; --more) output(any());
  }

 private:
  int64_t below(int64_t count) { return static_cast<int64_t>(random_() % count); }
  Value any() { return values_[below(std::ssize(values_))]; }

  /// One that agrees with x on every axis but `free`; perhaps x itself.
  Value like(Value x, int64_t free = -1) {
    for (int attempt = 0; attempt < 16; ++attempt) {
      const Value other = any();
      Shape shape = other.shape();
      if (free >= 0) shape[free] = x.dim(free);
      if (shape == x.shape() && other != x) return other;
    }
    return x;
  }

  Value grow(Value x) {
    const int64_t axis = 1 + below(3);
    const Dim& size = x.dim(axis);
    const int64_t half = size.is_constant() ? size.value() / 2 : 0;
    switch (below(16)) {
      case 0:
      case 1: return x.dim(1).is_constant() ? bias(conv(x, 8 + 8 * below(2), 1 + 2 * below(2))) : Value();
      case 2: return x.dim(3).is_constant() ? matmul(x, weights({x.dim(3).value(), 1 + below(8)}, 0.5)) : Value();
      case 3: return apply(below(2) == 0 ? Fn::tanh : Fn::silu, {x});
      case 4: return x + like(x);
      case 5: return size.is_constant() ? x * transpose(weights({1, size.value(), 1, 1}), swapping(1, axis)) : Value();
      case 6: return transpose(x, swapping(axis, 1 + axis % 3));
      case 7: return half > 0 ? slice(x, axis, half * below(2), half) : Value();
      case 8: return half > 0 ? slice(x, axis, size - 1, half, -1 - below(2)) : Value();
      case 9: {
        Shape shape = x.shape();
        if (!size.multiple_of(2)) return {};
        shape[axis] = floor_div(size, 2);
        shape[1 + (axis + below(2)) % 3] *= 2;
        return reshape(x, shape);
      }
      case 10:
      case 11: return concat({like(x, axis), x}, axis);
      case 12: return graph->add(Softmax{axis}, {x});
      case 13: return x - reduce(below(2) == 0 ? Reduce::Kind::mean : Reduce::Kind::max, x, {axis}) * 0.5;
      case 14: return graph->add(Pool{Pool::Kind::max, {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}}, {x});
      default: return graph->add(Attention{0.25}, {x, like(x), like(x)});
    }
  }

  static Ints swapping(int64_t a, int64_t b) {
    Ints order{0, 1, 2, 3};
    std::swap(order[a], order[b]);
    return order;
  }

  std::mt19937 random_;
  std::vector<Value> values_;
};

PlanOptions options_for(uint32_t seed, int effort) {
  const Precision other = seed % 6 == 1 ? Precision::bf16 : Precision::fp32;
  return {.precision = seed % 3 == 0 ? Precision::fp16 : other,
          .half_io = seed % 7 == 0,
          .channels_last_io = seed % 5 < 2,
          .effort = effort,
          .dims = {{"side", {1, 3, 5}}}};
}

void expect_right(const std::shared_ptr<const runtime::Engine>& engine, const Net& net, const PlanOptions& options) {
  runtime::Context context(engine);
  for (int64_t size = 1; size <= (net.graph->symbols().empty() ? 1 : 3); size += 2) {
    EXPECT_TRUE(runs_right(context, net, {{"batch", size}, {"side", size + 1}}, options))
        << net.graph->text() << describe(runtime::schedule_for(*net.graph, options, engine->device().target().kind()));
  }
}

void build_random_nets(const std::string& device, uint32_t count) {
  for (uint32_t seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(seed);
    const RandomNet net(seed);
    const BuildSettings settings{options_for(seed, seed % 4 < 2 ? 0 : 1), {device}, {}, "", true};
    std::string file;
    write_plan(build_plan(*net.graph, settings, {}), [&](std::string_view bytes) { file += bytes; });
    const Log log{
        [](Severity severity, const std::string& message) { EXPECT_GT(severity, Severity::warning) << message; }};
    expect_right(load_engine(read_plan(Blob::copy_of(file), "plan"), {device}, "", log), net, settings.options);
  }
}

TEST(RandomNets, LowerRight) {
  for (uint32_t seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    const RandomNet net(seed);
    const PlanOptions options = options_for(seed, 0);
    expect_right(engine_for(net, std::make_shared<SimulatedDevice>(), options), net, options);
  }
}

TEST(RandomNets, RunRightOnTheCpu) { build_random_nets("cpu", 120); }

TEST(RandomNets, RunRightOnTheGpu) {
  if (std::string why; !try_open_cuda(&why)) GTEST_SKIP() << why;
  build_random_nets("cuda", 24);
}

TEST(Build, TheCpuSaysThatItComputesInFp32) {
  const RandomNet net(0);
  std::string said;
  const Log log{[&](Severity, const std::string& message) { said += message; }};
  const PlanData plan = build_plan(*net.graph, {{.precision = Precision::fp16, .effort = 0}, {"cpu"}, {}, ""}, log);
  EXPECT_NE(said.find("computes in FP32"), std::string::npos);
  runtime::Context context(load_engine(plan, {}, "", {}));
  EXPECT_TRUE(runs_right(context, net));
}

TEST(Build, KernelsForOtherCardsNeedNoGpu) {
  if (std::string why; !can_compile_cuda(&why)) GTEST_SKIP() << why;
  const Net net;
  net.output(relu(net.input({8})));
  const PlanData plan = build_plan(*net.graph, {{.effort = 0}, {"cpu"}, {"sm_86", "sm_86"}, ""}, {});
  ASSERT_EQ(plan.tunings.size(), 2);
  EXPECT_EQ(plan.tunings[1].architecture, "sm_86");
  EXPECT_FALSE(plan.tunings[1].code.empty());
}

TEST(Build, BadSettingsAreRefused) {
  const RandomNet net(1);
  EXPECT_TRUE(fails_with([] { open_device({"tpu"}, {}); }, {"\"tpu\"", "cuda:N"}));
  EXPECT_TRUE(fails_with([] { open_device({"cuda:"}, {}); }, {"is no device"}));
  EXPECT_TRUE(fails_with([&] { build_plan(*net.graph, {{.effort = 4}}, {}); }, {"from 0 to 3"}));
  EXPECT_TRUE(fails_with([&] { build_plan(*net.graph, {{.dims = {{"batch", {4, 2, 8}}}}}, {}); }, {"4:2:8"}));
}

}  // namespace
}  // namespace kiln::testing
