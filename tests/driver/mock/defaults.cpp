// Every function of the driver that mock.cpp does not define succeeds and does nothing.
#include "backend/cuda/driver.h"

namespace kiln::cuda {

// NOLINTBEGIN: the names are the driver's.
#define KILN_DEFINE(member, symbol, ...) \
  extern "C" [[gnu::weak]] Result symbol(__VA_ARGS__) { return Result::success; }
KILN_DRIVER_FUNCTIONS(KILN_DEFINE)
// NOLINTEND

}  // namespace kiln::cuda
