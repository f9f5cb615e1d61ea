// A generated kernel as plain data: its source, and how to launch it for any sizes.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda/driver.h"

namespace kiln::cuda {

/// The kernel's own copy of a constant.
struct Packing {
  View view;
  std::string format;
  size_t bytes = 0;
  std::function<void(const Strided& from, std::byte* to)> fill;
  size_t pointer = 1;  ///< Its place in `Group::views`.
};

/// The kernel applies only while `value <= limit`.
struct Guard {
  Dim value, limit;
};

/// Launches of one kernel, each of which sees all that those before it wrote.
struct Phases {
  struct Launch {
    int64_t phase = 0;
    int64_t blocks = 0;  ///< With none, the launch is left out.
    int64_t number = 0;
    std::array<size_t, 4> areas{};  ///< Offsets into the scratch.
  };

  /// Returns the offset of a new area.
  size_t reserve(int64_t bytes) { return std::exchange(scratch_bytes, (scratch_bytes + bytes + 63) / 64 * 64); }

  std::vector<Launch> launches;
  size_t scratch_bytes = 0;
};

/// How many regions of constants a kernel can fetch for those after it.
inline constexpr size_t most_upcoming = 4;

/// The kernel takes one struct: its tensor maps, a pointer for each of the group's `views`, the hints, the `area`,
/// `phase` and `number` of a launch if it has phases, and then `sizes`, each as an Index.
struct Recipe {
  std::string entry;
  std::string source;
  Dim blocks = 1;
  int64_t threads = 0;
  int64_t shared_bytes = 0;
  int64_t cluster = 1;
  bool wide_index = false;
  Shape sizes;
  std::vector<Guard> guards;
  std::vector<Packing> packings;
  std::vector<std::function<TensorMap(const Arguments&)>> tensor_maps;
  std::function<Phases(const Bindings&)> phases;  ///< In the place of `blocks`.
};

}  // namespace kiln::cuda
