#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <cstring>

#include "backend/cpu/system.h"
#include "backend/devices.h"
#include "support/failure.h"
#include "support/networks.h"
#include "support/temporary_folder.h"

namespace kiln::testing {
namespace {

Tensor result_on(const Net& net, int threads) {
  runtime::Context context(engine_for(net, open_cpu(threads)));
  const Tensor input = net.inputs_at({}).begin()->second;
  context.set_input(0, input.dtype(), input.bytes().data.get(), input.bytes().size);
  context.enqueue();
  const Tensor output = context.output(0);
  return {output.dtype(), output.shape(), Blob::copy_of(output.bytes().view())};
}

Value choose(Fn test, Value a, Value b, Value if_true, Value if_false) {
  return apply(Fn::select, {apply(test, {a, b}), if_true, if_false});
}

TEST(CpuDevice, ResultsDoNotDependOnTheNumberOfThreads) {
  const Net net;
  Value x = relu(net.bias(net.conv(net.input({2, 3, 37, 41}), 16, 3)));
  x = net.conv(relu(net.conv(net.conv(x, 40, 3), 1100)), 72);
  net.output(net.conv(x, 136, 3) * reduce(Reduce::Kind::mean, net.conv(x, 136, 5), {2, 3}));
  const Tensor alone = result_on(net, 1);
  for (const int threads : {2, 3, 16}) EXPECT_TRUE(result_on(net, threads) == alone) << threads;
}

TEST(CpuDevice, TellsALeakyReluFromWhatResemblesOne) {
  const std::vector<Value (*)(Value, Value)> forms{
      [](Value x, Value zero) { return choose(Fn::less, x, zero, x * 0.1, x); },
      [](Value x, Value zero) { return choose(Fn::less_equal, zero, x, x, x * 0.1); },
      [](Value x, Value zero) { return choose(Fn::less, x, zero, x, x * 0.1); },
      [](Value x, Value zero) { return choose(Fn::less, zero, x, x * 0.1, x); },
      [](Value x, Value zero) { return choose(Fn::less, x, zero + 0.5, x * 0.1, x); },
      [](Value x, Value zero) { return choose(Fn::less, x, zero, x * 0.1, x) + x; },
      [](Value x, Value zero) { return choose(Fn::less, x, zero, x * 0.1, x) + x * 0.1; },
      [](Value x, Value zero) { return apply(Fn::max, {x, zero}) * x; }};
  for (size_t form = 0; form < forms.size(); ++form) {
    const Net net;
    const Value x = net.bias(net.conv(net.input({1, 8, 5, 5}), 24));
    net.output(net.conv(forms[form](x, scalar(x, 0)), 8));
    runtime::Context context(engine_for(net, open_cpu(1)));
    EXPECT_TRUE(runs_right(context, net)) << form;
  }
}

TEST(CpuDevice, FindsTheFirstMismatch) {
  const std::shared_ptr<Device> device = open_cpu(3);
  const std::unique_ptr<Queue> queue = device->make_queue();
  std::vector<float> want(100000, 1);
  std::vector<float> got(want.size(), 1.001F);
  const auto first = [&] {
    return device->first_mismatch(
        *queue, {.got = got.data(), .want = want.data(), .count = std::ssize(want), .relative = 0.01});
  };
  got[5] = -(want[5] = NAN);
  got[6] = want[6] = INFINITY;
  EXPECT_EQ(first(), std::nullopt);
  got[90000] = 1.1F;
  EXPECT_EQ(first(), 90000);
  want[40000] = INFINITY;
  EXPECT_EQ(first(), 40000);
  std::memset(&got[5], 0xff, sizeof(float));  // Never written.
  EXPECT_EQ(first(), 5);
  got[4] = NAN;
  std::memset(&want[4], 0xff, sizeof(float));  // Not to be written.
  EXPECT_EQ(first(), 4);
}

TEST(CpuDevice, TakesTheInstructionSetThatTheEnvironmentNames) {
  for (const cpu::Simd& simd : cpu::instruction_sets()) {
    setenv("KILN_CPU_ISA", simd.name, 1);
    EXPECT_EQ(open_cpu(1)->target().architecture(), simd.name);
  }
  setenv("KILN_CPU_ISA", "mmx", 1);
  EXPECT_TRUE(fails_with([] { open_cpu(1); }, {"KILN_CPU_ISA", "mmx", cpu::instruction_sets()[0].name}));
  EXPECT_EQ(examine_cpu()[1].level, Finding::Level::problem);
  unsetenv("KILN_CPU_ISA");
  EXPECT_TRUE(fails_with([] { open_cpu(-1); }, {"-1 threads"}));
}

TEST(CpuDevice, ReadsTheQuotasOfControlGroups) {
  const TemporaryFolder groups;
  groups.add("outer/cpu.max", "250000 100000\n");
  groups.add("outer/inner/cpu.max", "max 100000\n");
  groups.add("cpu/cpu.cfs_quota_us", "50000\n");
  groups.add("cpu/cpu.cfs_period_us", "100000\n");

  EXPECT_EQ(cpu::core_quota("0::/outer/inner\n", groups.root()), 2.5);
  EXPECT_EQ(cpu::core_quota("5:cpuset:/outer\n4:cpu,cpuacct:/container\n", groups.root()), 0.5);
  EXPECT_EQ(cpu::core_quota("0::/\n", groups.root()), std::nullopt);
}

}  // namespace
}  // namespace kiln::testing
