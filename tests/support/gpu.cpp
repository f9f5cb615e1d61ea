#include "support/gpu.h"

#include "backend/devices.h"
#include "core/error.h"

namespace kiln::testing {

std::shared_ptr<Device> try_open_cuda(std::string* why) {
  try {
    return open_cuda();
  } catch (const Failure& failure) {
    if (why != nullptr) *why = failure.what();
    return nullptr;
  }
}

}  // namespace kiln::testing
