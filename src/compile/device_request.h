// From the name that the user gives to an open device.
#pragma once

#include <memory>
#include <string>

#include "backend/backend.h"

namespace kiln {

struct DeviceRequest {
  std::string device = "auto";  ///< "auto", "cpu", "cuda" or "cuda:N".
  int threads = 0;
  std::shared_ptr<Device> opened{};  ///< If set, it is taken whatever the name.
};

/// "auto" takes the GPU if there is a usable one, and says which it took and why.
std::shared_ptr<Device> open_device(const DeviceRequest& request, const Log& log);
/// The same, but "auto" takes no GPU without its compiler.
std::shared_ptr<Device> open_for_tuning(const DeviceRequest& request, const Log& log);

}  // namespace kiln
