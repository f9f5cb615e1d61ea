// The tuner makes up its own data, which must suit operators that take indices, boxes or raw bits.
#include "compile/trial.h"

#include <gtest/gtest.h>

#include "backend/devices.h"
#include "kernels/case.h"

namespace kiln::testing {
namespace {

TEST(Trial, PassesTheKernelsForOrderAndRegions) {
  const std::shared_ptr<Device> device = open_cpu();
  const std::unique_ptr<Queue> queue = device->make_queue();
  Cases cases;
  add_order_cases(cases);
  for (const Case& source : cases) {
    const Group group = source.group(source.precisions().back());
    for (const Bindings& sizes : {source.sizes.front(), source.sizes.back()}) {
      if (group.bytes(sizes) > 1e6) continue;
      const Specimen specimen(group, sizes, 1, device->target());
      try {
        Trial trial(specimen, *device, *queue);
        EXPECT_EQ(trial.verify(*trial.enter("general")).value_or(""), "") << source.name;
      } catch (const Failure& failure) {
        ADD_FAILURE() << source.name << ": " << failure.what();
      }
    }
  }
}

}  // namespace
}  // namespace kiln::testing
