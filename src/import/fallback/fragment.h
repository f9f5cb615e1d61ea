// What a format must say of its nodes for them to be left to its provider.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace kiln {

struct Fragment;

/// A result that Kiln has no type for, such as a string. Each piece that needs it also runs its fragment.
struct Withheld {
  std::shared_ptr<const Fragment> fragment;
  size_t output = 0;
};

/// A tensor of Kiln's, or a withheld one, or neither for a gap.
struct Crossing {
  Value value;
  Withheld withheld;
};

/// One node of the user's model, or a few that cannot be parted.
struct Fragment {
  /// Gives fields of the format's graph message, in which the operands have these names and every other name starts
  /// with `prefix`.
  using Writer = std::function<std::string(const std::vector<std::string>& operands, const std::string& prefix)>;

  Origin origin;
  std::string refusal;  ///< Why Kiln does not run it, and what to do. Empty if it only goes along with others.
  std::vector<Crossing> operands;
  std::vector<std::string> outputs;  ///< Their names, without the prefix. Empty for those that nothing reads.
  Writer write;
  size_t number = 0;  ///< Greater than those of the fragments that it reads.
};

/// How a format writes the rest of a piece.
class Dialect {
 public:
  virtual ~Dialect() = default;
  virtual std::string input(const std::string& name, const Type& type) const = 0;
  virtual std::string constant(const std::string& name, const Tensor& value) const = 0;
  /// `nodes` are what the fragments wrote, and `data` the inputs and constants.
  virtual std::string model(const std::string& nodes, const std::string& data,
                            const std::vector<std::string>& outputs) const = 0;
};

}  // namespace kiln
