// Walks a graph and the functions that it calls, and hands each node to its importer.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "import/fallback/fallback.h"
#include "import/remark.h"
#include "import/tensorflow/call.h"
#include "import/tensorflow/ends.h"
#include "import/tensorflow/variables.h"

namespace kiln::tensorflow {

/// One node as it was imported. Its fault counts only if an output needs it: it may feed a branch that is not taken.
struct Step {
  int64_t position = 0;
  std::vector<const Step*> needs;
  std::optional<Remark> remark;
  bool is_fatal = false;  ///< The fault lies with the files, not with the node.
  const Inlet* inlet = nullptr;
};

/// What flows along an edge.
struct Wire {
  enum class State : uint8_t {
    value,
    noise,     ///< Uniformly random from `low` up to `high`, with the type of `value`. Dropout that keeps all loses it.
    lost,      ///< A step that it needs has a fault.
    dead,      ///< In a branch that is not taken.
    withheld,  ///< Only the provider has it.
  };
  State state = State::lost;
  Value value;
  const Step* step = nullptr;
  double low = 0, high = 1;
  Withheld withheld{};
};

using Wires = std::vector<Wire>;

/// Those that `steps` need, and themselves, each once and in order.
std::vector<const Step*> steps_behind(std::vector<const Step*> steps);
/// As in "--set is_training=false".
std::string setting_advice(const Inlet& inlet);

class Walk {
 public:
  /// An inlet with what stands for it: an Input, a constant, or null if it cannot be given.
  struct Feed {
    Inlet inlet;
    Value value;
    std::string obstacle;
  };

  Walk(const Model& model, Variables& variables, const Plugins& plugins, Fallback& fallback, const Log& log)
      : model_(model), variables_(variables), plugins_(plugins), fallback_(fallback), log_(log) {}

  /// The feeds must outlive it.
  Wires run(Foresight& foresight, const std::vector<Feed>& feeds, const std::vector<Edge>& results);
  /// A tensor inside a function, once `run` has passed it.
  std::optional<Wire> inner(const std::string& name) const;
  /// Of what the model's side effects would have done.
  const std::vector<Remark>& warnings() const { return warnings_; }

 private:
  struct Frame;
  struct Outcome;

  Step& new_step(std::vector<const Step*> needs);
  void add_nodes(Frame& frame, const std::vector<int>& order);
  Outcome outcome_of(Frame& frame, const NodeDef& node, const Wires& inputs, Step& step);
  /// None if an input is lost.
  Wires wires_of(Frame& frame, const NodeDef& node, const Wires& inputs, Step& step);
  /// Finds what is not supported in the branches or the loop of a node that could not be imported.
  void look_into_functions(Frame& frame, const NodeDef& node, Step& step);
  Wire wire_at(Frame& frame, Edge edge);
  Wires call(const Frame& caller, Foresight& foresight, const NodeDef& node, const Function& function,
             const Wires& arguments, const Step* guard);
  Wires branch(Frame& frame, const NodeDef& node, const Wires& inputs, Step& step);
  Wires imported(Frame& frame, const NodeDef& node, const Wires& inputs, Step& step);
  Wires imported_or_handed_over(Frame& frame, const NodeDef& node, const Wires& inputs, Step& step);

  const Model& model_;
  Variables& variables_;
  const Plugins& plugins_;
  Fallback& fallback_;
  const Log& log_;
  Workspace workspace_{model_.bytes};
  std::deque<Step> steps_;
  std::deque<Inlet> defaults_;
  std::map<std::string, Wire> inner_;
  std::set<const Node*> written_;
  std::set<const Function*> looked_into_;
  std::vector<Remark> warnings_;
  bool hopeless_ = false;  ///< The failure under way is the whole model's.
};

}  // namespace kiln::tensorflow
