// Chains and whole runs in the tuner and the runtime, on the simulated GPU.
#include <algorithm>

#include "compile/tuner.h"
#include "optimize/lower.h"
#include "runtime/chains.h"
#include "support/networks.h"
#include "support/simulated_device.h"

namespace kiln::testing {
namespace {

SimulatedKernel lasting(const std::string& name, double microseconds, SimulatedKernel::Flaw flaw = {}) {
  return {.name = name, .flaw = flaw, .seconds = [microseconds](const Bindings&) { return microseconds * 1e-6; }};
}

class Chained : public ::testing::Test, public Net {
 protected:
  Chained() { device->kernels = {lasting("alone", 10)}; }

  Value stage(Value x, int64_t filters = 8) const { return relu(bias(conv(x, filters, 3))); }

  /// The kernels that run, once the answer is seen to be right.
  std::string kernels(runtime::Context& context, const Bindings& sizes = {}) {
    EXPECT_TRUE(runs_right(context, *this, sizes, options));
    return join(context.profile(), " ", [](const runtime::LayerProfile& layer) { return layer.kernel; });
  }
  std::string kernels() {
    runtime::Context context(engine_for(*this, device, options));
    return kernels(context);
  }

  std::shared_ptr<SimulatedDevice> device = std::make_shared<SimulatedDevice>();
  PlanOptions options{.channels_last_io = true};
};

TEST_F(Chained, AChainRunsOnlyIfItBeatsItsLinks) {
  output(stage(stage(input({1, 8, 4, 4}))));
  device->chain_kernels = {lasting("both", 19)};
  runtime::Context context(engine_for(*this, device, options));
  EXPECT_EQ(kernels(context), "both");
  EXPECT_EQ(context.profile()[0].op, "Conv+Conv");
  EXPECT_EQ(context.memory().arena, 0);
  device->chain_kernels = {lasting("both", 21)};
  EXPECT_EQ(kernels(), "alone alone");
}

TEST_F(Chained, WhatOthersReadIsWritten) {
  const Value inner = stage(input({1, 8, 4, 4}));
  output(stage(inner));
  output(stage(inner, 16));
  device->chain_kernels = {lasting("both", 12)};
  EXPECT_EQ(kernels(), "both alone");
}

TEST_F(Chained, NoChainWritesOverWhatItReads) {
  const Value halves = stage(input({1, 8, 4, 4}), 16);
  const Value changed = stage(stage(slice(halves, 1, 8, 8)));
  output(stage(concat({slice(halves, 1, 0, 8), changed}, 1)));
  const Schedule schedule = lower(*graph, {.channels_last_io = true});
  ASSERT_EQ(schedule.groups.at(2).output.buffer, schedule.groups[1].operands[0].buffer);
  EXPECT_TRUE(runtime::Chains(schedule).starting_at(0, 2));
  EXPECT_FALSE(runtime::Chains(schedule).starting_at(1, 2));
}

TEST_F(Chained, AFlawInAnEarlierLinkIsFound) {
  output(stage(stage(input({1, 8, 4, 4}))));
  for (const Precision precision : {Precision::fp32, Precision::fp16}) {
    options.precision = precision;
    options.half_io = precision == Precision::fp16;
    device->chain_kernels = {lasting("tap", 1, SimulatedKernel::Flaw::drops_tap), lasting("right", 2)};
    std::string warnings;
    const Log log{
        [&](Severity severity, const std::string& text) { warnings += severity == Severity::warning ? text : ""; }};
    TimingCache cache("", {});
    const Tuning tuning = tune(*graph, options, *device, device.get(), cache, false, log);
    EXPECT_EQ(std::ranges::count_if(tuning.picks, [](const auto& picks) { return picks[0].kernel == "right"; }), 1);
    EXPECT_NE(warnings.find("tap is wrong"), std::string::npos) << warnings;
  }
}

TEST_F(Chained, EachSizeHasItsOwnChains) {
  output(stage(stage(input({Dim::symbol("batch"), 8, 3, 3}))));
  options.dims["batch"] = {1, 2, 16};
  device->chain_kernels = {{.name = "both",
                            .seconds = [](const Bindings& sizes) { return sizes.at("batch") < 9 ? 5e-6 : 5e-5; },
                            .applies = [](const Bindings& sizes) { return sizes.at("batch") != 3; }}};
  runtime::Context context(engine_for(*this, device, options));
  EXPECT_EQ(kernels(context, {{"batch", 2}}), "both");
  EXPECT_EQ(kernels(context, {{"batch", 3}}), "alone alone");
  EXPECT_EQ(kernels(context, {{"batch", 15}}), "alone alone");
}

TEST_F(Chained, AnOpenChainMayEndInsideAFixedOne) {
  const Value mean = reduce(Reduce::Kind::mean, input({1, 8, Dim::symbol("height"), 3}), {2, 3});
  output(stage(stage(reshape(mean, {1, 8, 1, 1}))));
  options.dims["height"] = {2, 2, 16};
  const auto seconds = [](const Bindings& sizes) {
    return !sizes.contains("height") ? 15e-6 : sizes.at("height") < 9 ? 5e-6 : 5e-5;
  };
  device->chain_kernels = {{.name = "both", .seconds = seconds}};
  options.effort = 1;
  runtime::Context context(engine_for(*this, device, options));
  EXPECT_EQ(kernels(context, {{"height", 2}}), "both alone");
  EXPECT_EQ(kernels(context, {{"height", 16}}), "alone both");
}

TEST_F(Chained, WholeRunsSettleCloseCallsAndAreCached) {
  output(stage(stage(input({1, 8, 4, 4})), 16));
  device->kernels = {lasting("cold", 10), lasting("steady", 11)};
  device->kernels[0].seconds_after_others = 3e-6;
  EXPECT_EQ(kernels(), "cold steady");

  TimingCache cache("", {});
  const Tuning first = tune(*graph, options, *device, device.get(), cache, true, {});
  device->recordings = 0;
  EXPECT_EQ(tune(*graph, options, *device, device.get(), cache, true, {}).picks, first.picks);
  EXPECT_EQ(device->recordings, 0);
  options.effort = 1;
  EXPECT_EQ(kernels(), "cold cold");
}

}  // namespace
}  // namespace kiln::testing
