// A generated kernel as plain data: its source, and how to launch it for any sizes.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda/driver.h"

namespace kiln::cuda {

/// The kernel's own copy of its weights, which are operand 1.
struct Packing {
  View view;
  std::string format;
  size_t bytes = 0;
  std::function<void(const Strided& from, std::byte* to)> fill;
};

/// The kernel applies only while `value <= limit`.
struct Guard {
  Dim value, limit;
};

/// The kernel takes one struct: the tensor map if there is one, a pointer for each input and for the output, and then
/// `sizes`, each as an Index.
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
  std::optional<Packing> packing;
  std::function<TensorMap(const Arguments&)> tensor_map;
};

}  // namespace kiln::cuda
