#include "compile/tuner.h"

#include <unistd.h>

#include <fstream>

#include "backend/devices.h"
#include "compile/load.h"
#include "compile/round_weights.h"
#include "compile/trial.h"
#include "core/files.h"
#include "runtime/scheduling.h"
#include "support/failure.h"
#include "support/networks.h"
#include "support/simulated_device.h"

namespace kiln::testing {
namespace {

using Flaw = SimulatedKernel::Flaw;
using Names = std::vector<std::string>;

SimulatedKernel taking(const std::string& name, double seconds, Flaw flaw = Flaw::none) {
  return {.name = name, .flaw = flaw, .seconds = [seconds](const Bindings&) { return seconds; }};
}

class Tuner : public ::testing::Test, public Net {
 protected:
  Tuner() { std::remove(cache_path.c_str()); }
  ~Tuner() override { std::remove(cache_path.c_str()); }

  Value layer(const Dim& batch = 1, int64_t channels = 8) {
    return apply(Fn::silu, {bias(conv(input({batch, channels, 3, 3}), 8, 3))});
  }

  Tuning tuned(bool strict = false) {
    TimingCache cache(cache_path, log);
    return tune(*graph, options, *device, device.get(), cache, strict, log);
  }

  Names picks() {
    Names names;
    const Tuning tuning = tuned();
    for (const Tuning::Pick& pick : tuning.picks.at(0)) names.push_back(pick.kernel);
    return names;
  }

  bool warned(std::string_view words) const { return warnings.find(words) != std::string::npos; }

  std::shared_ptr<SimulatedDevice> device = std::make_shared<SimulatedDevice>();
  PlanOptions options{.channels_last_io = true};
  std::string cache_path = ::testing::TempDir() + "kiln-timings-" + std::to_string(getpid());
  std::string warnings;
  Log log{[this](Severity severity, const std::string& message) {
    if (severity == Severity::warning) warnings += message + "\n";
  }};
};

TEST_F(Tuner, TheFastestWinsAndEqualGroupsAreTunedOnce) {
  output(layer());
  device->kernels = {taking("a", 9e-6), taking("b", 7e-6), taking("c", 8e-6)};
  cache_path.clear();
  EXPECT_EQ(picks(), Names{"b"});
  const int launches = device->launches.exchange(0);
  EXPECT_EQ(device->compilations.exchange(0), 2);  // All that is tried, then what the plan keeps.
  output(layer());
  EXPECT_EQ(tuned().code.size(), 1);
  EXPECT_EQ(device->launches, launches);
}

TEST_F(Tuner, AKernelFarBehindIsNotRecordedManyTimesOver) {
  output(layer());
  cache_path.clear();
  const auto launches_beside = [&](double rival_seconds) {
    device->kernels = {taking("quick", 1e-6), taking("rival", rival_seconds)};
    int recorded = 0;
    device->on_record = [&](const Arguments&) { ++recorded; };
    EXPECT_EQ(picks(), Names{"quick"});
    return recorded;
  };
  EXPECT_LT(launches_beside(1e-2) + 10, launches_beside(1e-5));
}

TEST_F(Tuner, EffortZeroRunsNothing) {
  output(layer());
  device->kernels = {taking("a", 9e-6), taking("b", 7e-6)};
  options.effort = 0;
  EXPECT_EQ(picks(), Names{"a"});
  EXPECT_EQ(device->allocations + device->launches, 0);
}

TEST_F(Tuner, TheShortlistFollowsEffortAndEstimatesButHoldsEveryVendor) {
  output(layer());
  for (int i = 0; i < 8; ++i) {
    device->kernels.push_back(taking(strf("k{}", i), 1e-5 * (9 - i)));
    device->kernels.back().estimate = i < 6 ? 1 : 4;
  }
  EXPECT_EQ(picks(), Names{"k5"});
  options.effort = 1;
  device->kernels.push_back(taking("cudnn", 1e-6));
  EXPECT_EQ(picks(), (Names{"cudnn", "k3"}));
  options.vendor_libraries = false;
  EXPECT_EQ(picks(), Names{"k3"});
}

TEST_F(Tuner, PackedWeightsGrowOnlyAsFarAsTheBudgetAllows) {
  device->kernels = {taking("fat", 1e-6), taking("plump", 2e-6), taking("lean", 9e-6)};
  device->kernels[0].weight_bytes = 3'000'000;
  device->kernels[1].weight_bytes = 1'500'000;
  for (const std::string expected : {"fat", "plump", "lean"}) {
    output(layer());
    for (const int effort : {0, 1, 2}) {
      options.effort = effort;
      EXPECT_EQ(picks(), Names{expected}) << "at effort " << effort;
    }
  }
}

TEST_F(Tuner, TheBudgetGoesToTheLayersThatGainMostFromIt) {
  const Dim small = Dim::symbol("small"), large = Dim::symbol("large");
  output(layer(small));
  output(layer(large, 16));
  options.dims = {{"small", {1, 1, 1}}, {"large", {2, 2, 2}}};
  device->kernels = {taking("fat", 1e-6), taking("lean", 0)};
  device->kernels[0].weight_bytes = 3'000'000;
  device->kernels[1].seconds = [](const Bindings& sizes) { return sizes.contains("large") ? 9e-6 : 2e-6; };
  const Tuning tuning = tuned();
  EXPECT_EQ(tuning.picks.at(0).at(0).kernel, "lean");
  EXPECT_EQ(tuning.picks.at(1).at(0).kernel, "fat");
}

TEST_F(Tuner, TheFastestKernelWhoseScratchFitsWins) {
  output(layer());
  device->kernels = {taking("cudnn", 1e-6), taking("roomy", 2e-6), taking("snug", 5e-6), taking("bare", 9e-6)};
  device->kernels[0].scratch_bytes = 900'000;
  device->kernels[1].scratch_bytes = 500'000;
  device->kernels[2].scratch_bytes = 1000;
  // All but the first take their outcome from the cache.
  for (const auto& [limit, kernel] : {std::pair{1000, "snug"}, {0, "cudnn"}, {899'999, "roomy"}, {999, "bare"}}) {
    options.scratch_limit = limit;
    EXPECT_EQ(picks().at(0), kernel) << "within " << limit;
  }
  options.scratch_limit = 0;
  options.memory_limit = 400'000;
  EXPECT_EQ(picks(), Names{"snug"});
  EXPECT_EQ(warnings, "");
}

TEST_F(Tuner, ALayerWhoseScratchCannotFitTakesTheLeastAndWarns) {
  output(layer());
  device->kernels = {taking("roomy", 1e-6), taking("snug", 2e-6)};
  device->kernels[0].scratch_bytes = 8192;
  device->kernels[1].scratch_bytes = 4096;
  options.scratch_limit = 1024;
  EXPECT_EQ(picks(), Names{"snug"});
  EXPECT_TRUE(warned("of scratch, although the limit is"));
}

TEST_F(Tuner, WrongKernelsAreDroppedInEveryPrecision) {
  output(layer(1, 64));
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::fp16}) {
    options.precision = precision;
    options.half_io = precision == Precision::fp16;
    device->kernels = {taking("tap", 1e-6, Flaw::drops_tap),         taking("bias", 1e-6, Flaw::shifts_bias),
                       taking("row", 1e-6, Flaw::skips_row),         taking("overrun", 1e-6, Flaw::overruns),
                       taking("rounding", 2e-6, Flaw::rounds_early), taking("right", 3e-6)};
    warnings.clear();
    EXPECT_EQ(picks(), Names{precision == Precision::fp32 ? "right" : "rounding"});
    for (const char* words : {"tap is wrong", "bias is wrong", "unwritten", "outside its output"}) {
      EXPECT_TRUE(warned(words)) << words << " is not in:\n" << warnings;
    }
  }
  device->version = "2";
  EXPECT_TRUE(fails_with([&] { tuned(true); }, {"kernel tap is wrong"}));
}

TEST_F(Tuner, AKernelMustLeaveItsNeighboursInAConcatAlone) {
  output(concat({layer(), layer()}, 1));
  device->kernels = {taking("wide", 1e-6, Flaw::fills_gaps)};
  EXPECT_EQ(picks(), Names{"general"});
  EXPECT_TRUE(warned("outside its output"));
}

TEST_F(Tuner, SteepEpiloguesRaiseNoFalseAlarm) {
  const auto sum = [&] { return bias(conv(input({2, 8, 8, 8}), 8)); };
  output(apply(Fn::floor, {sum() * 100}));
  output(cast(sum() * 1000, DType::i32));
  output(apply(Fn::less, {sum(), weights({8, 1, 1})}));
  output(apply(Fn::exp, {sum() * 8}));
  output(weights({8, 1, 1}) / sum());
  output(apply(Fn::sqrt, {sum()}));
  options.precision = Precision::tf32;
  device->kernels = {taking("rounding", 1e-6, Flaw::rounds_early)};
  for (const auto& each : tuned(true).picks) EXPECT_EQ(each.at(0).kernel, "rounding");
}

TEST_F(Tuner, ATestForNanHidesNoError) {
  const Value sum = conv(input({1, 8, 3, 3}), 8);
  Expr expr;
  const int x = expr.input(0, DType::f32);
  const int is_number = expr.apply(Fn::equal, x, x);
  expr.apply(Fn::select, is_number, x, expr.real(0, DType::f32));
  output(map(expr, {sum}));
  device->kernels = {taking("tap", 1e-6, Flaw::drops_tap)};
  EXPECT_EQ(picks(), Names{"general"});
}

TEST_F(Tuner, ASizeThatDoesNotFitIsNotTimed) {
  output(layer(Dim::symbol("batch")));
  options.dims["batch"] = {1, 1, 1000};
  device->memory_limit = 100000;
  device->kernels = {taking("a", 2e-6), taking("b", 1e-6)};
  EXPECT_EQ(picks(), (Names{"b", "a", "general"}));
  EXPECT_TRUE(warned("without a trial"));
}

TEST_F(Tuner, AKernelThatCannotBeLaunchedIsOnlyDropped) {
  output(layer());
  device->kernels = {taking("fickle", 1e-6), taking("steady", 2e-6)};
  device->kernels[0].applies = [asked = 0](const Bindings&) mutable { return asked++ == 0; };
  EXPECT_EQ(picks(), Names{"steady"});
  EXPECT_TRUE(warned("cannot be launched"));
}

TEST_F(Tuner, AFaultEndsTheBuildAndBarsTheKernel) {
  output(layer());
  device->kernels = {taking("wild", 1e-6, Flaw::faults), taking("tame", 2e-6)};
  EXPECT_TRUE(fails_with([&] { tuned(); }, {"kernel wild", "illegal address", "build again"}));
  EXPECT_EQ(picks(), Names{"tame"});
  options.effort = 0;
  EXPECT_EQ(picks(), Names{"tame"});
}

TEST_F(Tuner, AWarmCacheRunsNothingUntilTheKernelsChange) {
  output(layer());
  device->kernels = {taking("a", 9e-6), taking("b", 7e-6)};
  EXPECT_EQ(picks(), Names{"b"});
  device->launches = 0;
  device->kernels = {taking("a", 1e-6), taking("b", 7e-6)};
  EXPECT_EQ(picks(), Names{"b"});
  EXPECT_EQ(device->launches, 0);
  device->version = "2";
  EXPECT_EQ(picks(), Names{"a"});
}

TEST_F(Tuner, CachesMergeAndOutliveDamage) {
  TimingCache first(cache_path, log);
  TimingCache second(cache_path, log);
  first.store("a", "1");
  std::ofstream(cache_path, std::ios::app) << "\nkiln-timing " << std::string(32, '0') << ' ' << digest("a") << " 7";
  second.store("b", "2");
  const TimingCache both(cache_path, log);
  EXPECT_EQ(both.find("a"), "1");
  EXPECT_EQ(both.find("b"), "2");
  EXPECT_EQ(warnings, "");

  TimingCache(cache_path + "/inside-a-file", log).store("a", "1");
  EXPECT_TRUE(warned("cannot keep timings"));
  std::ofstream(cache_path) << "somebody's precious notes";
  TimingCache(cache_path, log).store("a", "1");
  EXPECT_EQ(map_file(cache_path).view(), "somebody's precious notes");
}

TEST_F(Tuner, EachSizeRunsTheNearestKernelThatApplies) {
  output(layer(Dim::symbol("batch")));
  options.dims["batch"] = {1, 2, 16};
  const auto batch = [](const Bindings& sizes) { return static_cast<double>(sizes.at("batch")); };
  device->kernels = {{.name = "small",
                      .seconds = [=](const Bindings& sizes) { return 1e-6 * batch(sizes); },
                      .applies = [=](const Bindings& sizes) { return batch(sizes) < 13; }},
                     {.name = "large",
                      .seconds = [](const Bindings&) { return 5e-6; },
                      .applies = [](const Bindings& sizes) { return sizes.at("batch") % 2 == 0; }}};
  runtime::Context context(engine_for(*this, device, options));
  for (const auto& [size, kernel] : {std::pair{4, "small"}, {10, "large"}, {11, "small"}, {13, "general"}}) {
    EXPECT_TRUE(runs_right(context, *this, {{"batch", size}}, options));
    EXPECT_EQ(context.profile().at(0).kernel, kernel);
  }
}

TEST_F(Tuner, WeightsAreHeldOnceIfATunedKernelCoversTheRanges) {
  output(conv(input({Dim::symbol("batch"), 8, 3, 3}), 8, 3));
  constexpr size_t once = sizeof(float) * 8 * 8 * 3 * 3;
  device->kernels = {{.name = "limited", .applies = [](const Bindings& sizes) {
                        return sizes.at("batch") <= 4 && sizes.at("batch") != 3;
                      }}};
  options.effort = 0;
  options.dims["batch"] = {1, 1, 5};
  runtime::Context beyond(engine_for(*this, device, options));
  EXPECT_EQ(beyond.engine().weight_bytes(), 2 * once);
  EXPECT_TRUE(runs_right(beyond, *this, {{"batch", 5}}, options));

  options.dims["batch"] = {1, 1, 4};
  runtime::Context within(engine_for(*this, device, options));
  EXPECT_EQ(within.engine().weight_bytes(), once);
  EXPECT_TRUE(runs_right(within, *this, {{"batch", 4}}, options));
  within.set_shape(0, {3, 3, 3, 8});
  EXPECT_TRUE(fails_with([&] { within.memory(); }, {"no kernel for batch=3", "--dim"}));
}

TEST_F(Tuner, AnOpenBatchCostsACpuNoMoreWeights) {
  output(matmul(input({Dim::symbol("batch"), 64}), weights({64, 64})));
  EXPECT_LT(engine_for(*this, open_cpu(1))->weight_bytes(), sizeof(float) * 2 * 64 * 64);
}

TEST_F(Tuner, ACpuComparesLargeOutputsInPiecesAndLeavesHugeOnesToTheCostModel) {
  output(conv(input({1, 8, 512, 520}), 16));
  output(conv(input({100, 8, 512, 520}), 16));
  std::string said;
  const Log all{[&](Severity, const std::string& message) { said += message + "\n"; }};
  const std::shared_ptr<Device> cpu = open_cpu(1);
  TimingCache cache(cache_path, all);
  options.effort = 1;
  tune(*graph, options, cpu->target(), cpu.get(), cache, true, all);
  EXPECT_NE(said.find("[100,16,512,520] is too large for a trial"), std::string::npos) << said;
  EXPECT_EQ(said.find("[1,16,512,520] is too large"), std::string::npos) << said;
  EXPECT_EQ(said.find("without a trial"), std::string::npos) << said;
}

TEST_F(Tuner, AFlawInTheLastPieceIsFound) {
  output(input({5000, 1000}) * 3);
  const std::shared_ptr<Device> cpu = open_cpu(1);
  const std::unique_ptr<Queue> queue = cpu->make_queue();
  const Specimen specimen(runtime::schedule_for(*graph, options, "cpu").groups.at(0), {}, 1, cpu->target());
  Trial trial(specimen, *cpu, *queue);
  auto* contender = const_cast<Contender*>(trial.enter(specimen.judges().at(0).name));
  EXPECT_EQ(trial.verify(*contender), std::nullopt);
  --contender->arguments.inputs.at(0).shape[0];
  --contender->arguments.output.shape[0];
  EXPECT_EQ(trial.verify(*contender), "it leaves the element at offset 4999000 unwritten");
}

TEST_F(Tuner, APlanRoundsOnlyTheWeightsThatAreNeverReadExactly) {
  const Value x = input({2, 8});
  const Value plain = weights({8, 8});
  const Value huge = weights({8, 8}, 1e6);
  const Value shift = weights({1, 8});
  const Value tied = weights({2, 8});
  output(matmul(x, plain) + shift);
  output(matmul(x, huge));
  output(matmul(x, transpose(tied, {1, 0})));
  output(x + tied);
  options = {.precision = Precision::fp16};
  const std::string digest = tuned().schedule_digest;
  round_weights(*graph, options);
  EXPECT_EQ(plain.constant()->dtype(), DType::f16);
  for (const Value exact : {huge, shift, tied}) EXPECT_EQ(exact.constant()->dtype(), DType::f32);

  std::string file;
  write_plan({graph, options, {}, {tuned()}}, [&](std::string_view bytes) { file += bytes; });
  const PlanData plan = read_plan(Blob::copy_of(file), "plan");
  EXPECT_EQ(plan.tunings.at(0).schedule_digest, digest);
  runtime::Context context(load_engine_on(plan, device, "", log));
  EXPECT_EQ(warnings, "");
  EXPECT_TRUE(runs_right(context, *this, {}, options));
  runtime::Context elsewhere(load_engine_on(plan, open_cpu(1), "", log));
  EXPECT_TRUE(runs_right(elsewhere, *this, {}, options));
}

TEST_F(Tuner, TheProgressCallbackCanCancel) {
  output(layer());
  log.on_progress = [](std::string_view, size_t, size_t) { return false; };
  EXPECT_TRUE(fails_with([&] { tuned(); }, {"cancelled"}));
}

TEST_F(Tuner, APlanOutlivesItsKernels) {
  output(layer());
  device->kernels = {taking("cudnn", 1e-6), taking("ours", 2e-6)};
  PlanData plan{graph, options, {}, {tuned()}};
  const auto kernel_after_load = [&] {
    warnings.clear();
    runtime::Context context(load_engine_on(plan, device, "", log));
    EXPECT_TRUE(runs_right(context, *this, {}, options));
    return context.profile().at(0).kernel;
  };
  EXPECT_EQ(kernel_after_load(), "cudnn");
  EXPECT_EQ(warnings, "");
  device->kernels[0].flaw = Flaw::missing;
  EXPECT_EQ(kernel_after_load(), "ours");
  EXPECT_TRUE(warned("stand in"));
  device->kernels = {taking("new", 1e-6)};
  EXPECT_EQ(kernel_after_load(), "new");
  EXPECT_TRUE(warned("cannot run here"));
  plan.tunings[0].schedule_digest = "another";
  EXPECT_EQ(kernel_after_load(), "new");
  EXPECT_TRUE(warned("fused in another way"));
  device->version = "2";
  EXPECT_EQ(kernel_after_load(), "new");
  EXPECT_TRUE(warned("another version"));
}

}  // namespace
}  // namespace kiln::testing
