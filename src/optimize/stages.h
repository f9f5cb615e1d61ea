// Cuts a graph wherever the host must take part, and lowers the pieces.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "optimize/routine.h"

namespace kiln {

/// Its buffers and groups are those of all stages. Its ports name no buffer: they are the parameters and the results of
/// `main`.
struct StagedSchedule : Schedule {
  /// A symbol that gets its size during the run.
  struct Measured {
    Interval bounds;
    Origin origin;
  };

  /// Lets a run take the batch a slice at a time. The ports are those of the whole batch.
  struct Slicing {
    Dim batch;
    std::string symbol;  ///< In the groups and the variables, the size of a slice.
    int64_t most = 1;    ///< The largest slice.
  };

  struct PluginCall {
    std::shared_ptr<const PluginUse> use;
    Origin origin;
    std::vector<std::optional<Tensor>> constants;  ///< For each input.
  };

  std::vector<PluginCall> plugin_calls;
  std::vector<Variable> variables;
  std::vector<Stage> stages;
  std::vector<Routine> bodies;
  Routine main;
  std::map<std::string, Measured> measured;
  std::vector<Check> input_checks;  ///< Those that the inputs' shapes decide. The routines test the others.
  /// A node for which data passes between host and device during the run.
  std::optional<Origin> exchange;
  std::optional<Slicing> slicing;  ///< Only under a memory limit, and only of a plain schedule.
  std::string slicing_obstacle;    ///< Why there is none in spite of a limit.

  /// Whether the graph had no control, so that a run is one stage.
  bool is_plain() const { return main.instructions.size() == 1 && stages.size() == 1 && measured.empty(); }
};

/// A graph without control gives the groups that `lower` does.
StagedSchedule lower_in_stages(const Graph& graph, const LowerOptions& options);

}  // namespace kiln
