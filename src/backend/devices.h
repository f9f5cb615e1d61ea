// The back ends' front doors.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace kiln {

/// `threads` of 0 takes every core that the process may use.
std::shared_ptr<Device> open_cpu(int threads = 0);

/// Fails, saying why and what to do, if there is no driver, no such card, or the card is older than sm_80.
std::shared_ptr<Device> open_cuda(int ordinal = 0);

/// For compiling without a card: "sm_80", "sm_86", "sm_89", "sm_90a", "sm_120".
std::unique_ptr<Target> cuda_target(const std::string& architecture);

/// Whether CUDA kernels can be compiled here; if not, `why` says what to install.
bool can_compile_cuda(std::string* why = nullptr);

/// A line of `kiln doctor`.
struct Finding {
  enum class Level : uint8_t { ok, note, problem };
  Level level = Level::ok;
  std::string topic;
  std::string text;
};

std::vector<Finding> examine_cpu();
std::vector<Finding> examine_cuda();

}  // namespace kiln
