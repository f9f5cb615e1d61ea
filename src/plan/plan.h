// A built network. The portable part opens in every later release; a tuning is used whole, or made again.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace kiln {

/// Least, tuned-for and greatest size of a named dimension.
struct DimRange {
  int64_t least = 1, usual = 1, greatest = 1;
  bool operator==(const DimRange&) const = default;
};

/// The build options that a plan keeps, so that it can be tuned again for another device.
struct PlanOptions {
  Precision precision = Precision::fp32;
  bool half_io = false;
  bool channels_last_io = false;
  int effort = 2;
  bool vendor_libraries = true;
  std::map<std::string, DimRange> dims;
  size_t memory_limit = 0;               ///< On weights, activations and scratch together, in bytes; 0 for none.
  size_t scratch_limit = 0;              ///< On any one kernel's scratch, in bytes; 0 for none.
  std::vector<std::string> keep_fp32{};  ///< The patterns behind the graph's pinned nodes.
  double tolerance = 0;                  ///< That the outputs met on the samples; 0 if none was asked for.
  // These are for measuring a network, and a plan does not store them.
  bool fuses = true;
  bool simulates_gpu = false;  ///< A CPU stores its tensors in the types that a GPU would.
  bool operator==(const PlanOptions&) const = default;
};

/// One device's choices. Lowering is repeatable, so the groups themselves are not stored.
struct Tuning {
  struct Pick {
    std::string kernel;
    Bindings tuned_at;  ///< Empty for a fallback that was not tuned.
    size_t covers = 1;  ///< With more, it runs the chain of so many groups that starts here.
    bool operator==(const Pick&) const = default;
  };

  std::string kind, architecture, revision;  ///< Of the Target.
  std::string device;                        ///< What it was timed on; empty if it was not.
  std::string schedule_digest;               ///< Of the groups' signatures.
  std::vector<std::vector<Pick>> picks;      ///< For each group.
  Code code;
};

struct KeptModel;

struct PlanData {
  std::shared_ptr<const Graph> graph;  ///< Simplified; before precision, layout and fusion.
  PlanOptions options;
  std::map<std::string, std::string> metadata;  ///< Such as image preprocessing. Unknown keys are kept.
  std::vector<Tuning> tunings;
  std::shared_ptr<const KeptModel> model;  ///< Only if the graph has a question; see `kept_model.h`.
  Plugins plugins;                         ///< Those that it is to be loaded with. They are not stored.
};

/// Whether the bytes start as a plan does.
bool looks_like_plan(std::string_view bytes);
/// Checks everything. Weights and code share `bytes`. `name` is for messages.
PlanData read_plan(const Blob& bytes, const std::string& name);
/// Hands the plan over piece by piece, so that it is never whole in memory.
void write_plan(const PlanData& plan, const std::function<void(std::string_view)>& write);

}  // namespace kiln
