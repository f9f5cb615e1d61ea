// What the host does between stages. Symbols hold its numbers, and variables the tensors on the device.
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "optimize/lower.h"

namespace kiln {

/// A tensor that passes from one instruction to another. Nothing changes it once it is written, so many variables
/// may share one tensor.
struct Variable {
  Type type;
  Storage storage;
  int output = -1;  ///< The model's output that it is, if any.
};

/// A graph without control, lowered: a range of its schedule's groups, and one of its buffers. Only constants are
/// shared with other stages.
struct Stage {
  struct Link {
    int buffer = -1;
    int variable = -1;
  };

  size_t first_group = 0, end_group = 0;
  size_t first_buffer = 0, end_buffer = 0;
  std::vector<Link> inputs, outputs;
  std::vector<std::string> symbols;  ///< All that it depends on, sorted.
};

struct RunStage {
  size_t stage = 0;
};

struct DrawSeed {
  int variable = -1;
};

struct TestChecks {
  std::shared_ptr<const Graph> holder;  ///< Has no nodes.
};

/// Compares the shape of what a variable was handed with its type, in which the axes in `measured` are bound first.
struct Receive {
  int variable = -1;
  Ints measured;
  std::string what;  ///< For messages.
};

/// Waits once for all its readings.
struct ReadBack {
  struct Reading {
    int variable = -1;
    Shape symbols, usual;
  };

  std::vector<Reading> readings;
};

/// Lays the parts end to end. The first stays where it is if there is room behind it, so that a value which a loop
/// keeps adding to is not copied each time.
struct Append {
  int variable = -1;
  std::vector<int> parts;
};

/// The variable that takes a result of a branch or a loop.
struct Handover {
  size_t index = 0;
  int variable = -1;
};

/// An argument or a parameter is -1 where nothing needs to be passed.
struct Branch {
  Dim condition;
  size_t then = 0, otherwise = 0;  ///< Routines.
  std::vector<int> arguments;
  std::vector<Handover> results;
};

/// The body's first parameter is the iteration, which has no argument. Its results are carried, then stacked.
struct Repeat {
  Dim limit, condition;
  size_t body = 0;
  size_t carried = 0;
  std::vector<int> arguments;
  std::vector<Handover> results;
  Origin origin;
};

/// A plugin that is in no stage. Its results are then received, as those of a branch are.
struct CallPlugin {
  size_t call = 0;  ///< Of the schedule's `plugin_calls`.
  /// -1 for a constant.
  std::vector<int> arguments;
  std::vector<Handover> results;
};

struct Release {
  std::vector<int> variables;
};

using Instruction =
    std::variant<RunStage, DrawSeed, TestChecks, Receive, ReadBack, Append, Branch, Repeat, CallPlugin, Release>;

/// The model, or a body.
struct Routine {
  std::vector<int> parameters;
  std::vector<Instruction> instructions;
  std::vector<int> results;
  Dim condition;  ///< Of a loop's body: whether to go on.
};

/// Adds a Release after the last use of each variable that is no result.
void add_releases(Routine& routine, const std::vector<Stage>& stages);

}  // namespace kiln
