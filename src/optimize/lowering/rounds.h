// A run goes in rounds: results of the last round's branches and loops are received, checks are tested, a stage runs,
// numbers are read back, branches and loops run. The host acts in the first round in which it can, so that as much as
// possible shares one wait. All else is computed in the last round in which it can be, where it fuses with its users.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "optimize/lowering/assembly.h"

namespace kiln::lowering {

/// How a graph is called.
struct Signature {
  struct Parameter {
    Storage storage;
    const Op* source = nullptr;  ///< What the body computes in its place, so that weights stay constants.
    bool certain = true;         ///< Whether it always has the shape that the body declares.
  };

  std::vector<Parameter> parameters;
  std::vector<Storage> outputs;
  const Node* caller = nullptr;  ///< Null for the model.
};

/// A value that must be in a variable by the end of a round's stage.
struct Request {
  Value value;
  size_t round = 0;
  std::optional<Storage> storage;
  int output = -1;
  int variable = -1;
};

struct Placement {
  const Op* op = nullptr;                     ///< Of a parameter that a source stands in for.
  size_t ready = 0;                           ///< The first round whose stage could use it.
  size_t first_use = SIZE_MAX, last_use = 0;  ///< It is computed in the first.
  int variable = -1;
};

/// An If, a Loop, or a Plugin that is in no stage.
struct BodyCall {
  const Node* node = nullptr;
  Shape numbers;                          ///< Its leading inputs, which the host needs.
  std::vector<const Request*> arguments;  ///< The others; null for a source.
  std::vector<Storage> outputs;
  std::vector<const Node*> results;
};

/// A carried value that the body adds to.
struct Growth {
  Request whole;
  std::vector<const Request*> parts;
};

struct Round {
  std::vector<Receive> receives;
  std::vector<Check> checks;
  std::vector<Value> computed;  ///< Last first.
  std::vector<Request*> written;
  std::vector<std::pair<const Request*, ReadBack::Reading>> readings;
  std::vector<const Growth*> growths;
  std::vector<const BodyCall*> calls;
};

/// What happens in which round, for one graph without its bodies. Its parts point to each other.
struct Timetable {
  std::vector<Placement> placements;  ///< For each node.
  std::deque<Round> rounds;
  std::deque<Request> requests;
  std::deque<Growth> growths;
  std::map<int, BodyCall> calls;
  std::vector<const Request*> results;
  std::map<std::string, size_t> bound;  ///< The first round in which each of the graph's own symbols has its size.
  Routine routine;                      ///< Its parameters, its seeds and its condition.

  const Op& op_of(Value value) const;
  /// Views and sources cost nothing, so every stage that uses one has its own. Any other value is computed once.
  bool is_computed(Value value) const;
};

/// Fills an empty timetable, and makes the graph's symbols visible.
void plan_rounds(Assembly& assembly, const Graph& graph, const Signature& signature, Timetable& table);

bool is_source(const Op& op);
/// A view, or a Measure, whose result is its input.
bool is_alias(const Op& op);
Value unwrapped(Value value);
Storage plain_storage(const Type& type);
/// Whether the variable, which holds the requested value or is -1, will do as it is.
bool serves(const StagedSchedule& schedule, int variable, const Request& request);

}  // namespace kiln::lowering
