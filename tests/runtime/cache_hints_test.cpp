#include <gtest/gtest.h>

#include <algorithm>

#include "support/networks.h"
#include "support/simulated_device.h"

namespace kiln::testing {
namespace {

/// Of four convolutions in a row, each with 256 bytes of weights. They are only timed, so nothing is computed.
std::vector<Arguments> hinted_launches(int64_t side) {
  const Net net;
  Value x = net.input({1, 8, side, side});
  for (int layer = 0; layer < 4; ++layer) x = net.conv(x, 8);
  net.output(x);
  const auto device = std::make_shared<SimulatedDevice>();
  runtime::Context context(engine_for(net, device, {.channels_last_io = true, .effort = 0}));
  const size_t bytes = 32 * side * side;
  const Memory input = device->allocate(bytes);
  context.bind_input(0, input.get(), bytes);
  std::vector<Arguments> launches;
  device->on_record = [&](const Arguments& arguments) { launches.push_back(arguments); };
  context.seconds_per_run(1);
  return launches;
}

TEST(CacheHints, WeightsAreFetchedTwoSmallKernelsAhead) {
  const std::vector<Arguments> launches = hinted_launches(4);
  ASSERT_EQ(launches.size(), 4);
  const auto count = [](const Arguments& each) { return std::to_string(each.upcoming.size()); };
  ASSERT_EQ(join(launches, " ", count), "2 1 0 0");
  EXPECT_EQ(launches[1].upcoming[0].data, launches[3].inputs[1].data);
  EXPECT_EQ(launches[1].upcoming[0].bytes, 256);
  EXPECT_EQ(std::ranges::count(launches, true, &Arguments::backwards), 0);
}

TEST(CacheHints, LargeTensorsAreWalkedToAndFroAndLeaveNoRoomForWeights) {
  const auto hints = [](const Arguments& each) { return strf("{} {}", each.backwards, each.upcoming.size()); };
  EXPECT_EQ(join(hinted_launches(720), ", ", hints), "false 0, true 0, false 0, true 0");
}

}  // namespace
}  // namespace kiln::testing
