#include "compile/device_request.h"

#include "backend/devices.h"
#include "core/words.h"

namespace kiln {
namespace {

std::shared_ptr<Device> fall_back_to_cpu(const DeviceRequest& request, const std::string& why, const Log& log) {
  std::shared_ptr<Device> cpu = open_cpu(request.threads);
  log.info(strf("using the CPU ({}), since no GPU can be used: {}", cpu->description(), why));
  return cpu;
}

}  // namespace

std::shared_ptr<Device> open_device(const DeviceRequest& request, const Log& log) {
  if (request.opened) return request.opened;
  const std::string& name = request.device;
  if (request.threads < 0) fail("the thread count cannot be {}; 0 takes every core", request.threads);
  if (name == "cpu") return open_cpu(request.threads);
  if (name == "cuda") return open_cuda();
  if (constexpr std::string_view prefix = "cuda:"; name.starts_with(prefix)) {
    int ordinal = -1;
    if (parses_as(std::string_view(name).substr(prefix.size()), ordinal) && ordinal >= 0) return open_cuda(ordinal);
  }
  if (name != "auto") fail("\"{}\" is no device; use auto, cpu, cuda or cuda:N", name);
  try {
    std::shared_ptr<Device> gpu = open_cuda();
    log.info(strf("using the GPU, {} ({})", gpu->id(), gpu->description()));
    return gpu;
  } catch (const Failure& failure) {
    return fall_back_to_cpu(request, failure.what(), log);
  }
}

std::shared_ptr<Device> open_for_tuning(const DeviceRequest& request, const Log& log) {
  std::shared_ptr<Device> device = open_device(request, log);
  std::string why;
  if (request.device == "auto" && !request.opened && !device->is_host() && !can_compile_cuda(&why)) {
    return fall_back_to_cpu(request, why, log);
  }
  return device;
}

}  // namespace kiln
