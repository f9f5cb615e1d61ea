#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/schedule.h"

namespace kiln {

struct LowerOptions {
  Precision precision = Precision::fp32;
  bool half_io = false;           ///< FP32 inputs and outputs are passed as FP16.
  bool channels_last_io = false;  ///< Those with four axes are passed as [N, H, W, C].
  bool fuses = true;
};

/// How a dense tensor lies in memory.
struct Storage {
  DType dtype = DType::f32;
  std::vector<int> order;  ///< Axes from the outermost to the innermost.
  bool wide = false;       ///< Its values may lie outside the range of FP16.

  bool lies_as(const Storage& other) const { return dtype == other.dtype && order == other.order; }
  /// The row-major type that has these bytes.
  Type stored(const Type& type) const;
};

/// Of an input or an output of the model.
Storage port_storage(const Type& type, const LowerOptions& options);

/// The storage of a graph's inputs and outputs.
struct PortStorage {
  std::vector<Storage> inputs;
  std::vector<std::optional<Storage>> outputs;  ///< `lower` chooses those that are missing, and sets `wide` in all.
};

/// Chooses each value's storage type and layout, and fuses. The same graph and options give the same schedule.
Schedule lower(const Graph& graph, const LowerOptions& options);
/// The border takes the place of the options for inputs and outputs.
Schedule lower(const Graph& graph, const LowerOptions& options, PortStorage& border);

/// Whether the group only moves elements, perhaps to another storage type.
bool is_copy(const Group& group);

/// One line for each port and group.
std::string describe(const Schedule& schedule);

}  // namespace kiln
