#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "graph/plugin_use.h"
#include "import/fallback/fragment.h"

namespace kiln {

/// A fragment that was handed over, with those whose withheld results it needs. One Plugin node stands for it.
struct Errand {
  /// An operand: one of the node's inputs, or a constant, or neither if it is withheld or a gap.
  struct Source {
    int input = -1;
    std::optional<Tensor> constant;
  };
  struct Part {
    std::shared_ptr<const Fragment> fragment;
    std::vector<Source> sources;
  };

  std::vector<Part> parts;      ///< In order, with the one that was handed over last.
  std::vector<size_t> outputs;  ///< Of that fragment, for each of the node's results.
};

using Errands = std::map<std::shared_ptr<const PluginUse>, Errand>;

/// Writes the model that some errands make together.
class PieceWriter {
 public:
  explicit PieceWriter(const Dialect& dialect) : dialect_(dialect) {}

  /// They come in order, each with the inputs of its node.
  void add(const Errand& errand, const std::vector<Value>& given);
  std::string output_name(const Fragment& fragment, size_t output) const;
  /// Later errands then read it within the piece.
  void name(Value result, std::string text) { names_[result.id()] = std::move(text); }
  const std::string& name_of(Value result) const { return names_.at(result.id()); }

  /// What the provider is given.
  std::vector<PluginAttribute> attributes(const std::vector<std::string>& outputs) const;
  const std::vector<Value>& inputs() const { return inputs_; }
  const Origin& origin() const { return origin_; }

 private:
  std::string input_name(Value value);
  std::string constant_name(const Tensor& value);
  void note_reason(const Fragment& fragment);

  const Dialect& dialect_;
  std::vector<Value> inputs_;
  Origin origin_;
  std::string nodes_, data_;
  std::vector<std::string> reasons_;
  std::map<const Fragment*, std::string> prefixes_;
  std::map<int, std::string> names_;
  std::map<std::pair<const void*, std::string>, std::string> constants_;
};

}  // namespace kiln
