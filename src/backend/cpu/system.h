// What the processor and the operating system offer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/cpu/simd.h"

namespace kiln::cpu {

/// Those that this processor can run, the best first.
const std::vector<Simd>& instruction_sets();
/// The best, or the one that the environment variable KILN_CPU_ISA names.
const Simd& chosen_instruction_set();

std::string processor_name();
/// One core's second-level cache.
int64_t cache_bytes();

/// As many as the affinity mask and the control group's quota allow.
int usable_cores();
/// The least CPU quota, in cores, of a control group and its ancestors. `membership` is what /proc/self/cgroup holds,
/// and `root` is where the hierarchy is mounted.
std::optional<double> core_quota(const std::string& membership, const std::string& root);

/// As `allocate_host`, but a large block gets huge pages where the system has them.
std::shared_ptr<std::byte> allocate_pages(size_t bytes);
bool has_huge_pages();

}  // namespace kiln::cpu
