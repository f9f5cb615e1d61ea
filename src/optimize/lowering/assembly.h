// Gathers the stages of a model, and of all its bodies, in one schedule.
#pragma once

#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "optimize/stages.h"

namespace kiln::lowering {

class Assembly {
 public:
  explicit Assembly(const LowerOptions& options) : options_(options) {}

  int add_variable(const Type& type, const Storage& storage, int output = -1);
  /// Lowers a graph without control, whose inputs and outputs are these variables. An output's storage is left to the
  /// stage unless it is `settled`.
  RunStage add_stage(const Graph& graph, const std::vector<int>& inputs, const std::vector<int>& outputs,
                     const std::vector<bool>& settled);

  StagedSchedule schedule;
  std::set<std::string> visible;  ///< The symbols of the graph in hand, and of those around it.

 private:
  LowerOptions options_;
  /// The first buffer that holds each constant, by its bytes, their type and the type that they are stored in.
  std::map<std::tuple<const std::byte*, size_t, DType, DType>, int> constants_;
};

}  // namespace kiln::lowering
