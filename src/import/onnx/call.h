// One node, as its importer sees it.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "import/foresight.h"
#include "import/formulas.h"
#include "import/onnx/proto.h"

namespace kiln::onnx {

using Values = std::vector<Value>;

/// What a node can reach besides its own inputs and attributes.
class Surroundings {
 public:
  virtual ~Surroundings() = default;
  virtual Graph& graph() = 0;
  virtual Foresight& foresight() = 0;
  virtual int64_t opset() const = 0;
  virtual Tensor load(std::string_view encoded) = 0;
  /// Adds the nodes of a subgraph without inputs, and returns its outputs.
  virtual Values inline_graph(const GraphProto& body) = 0;
};

/// Attributes by the names that the node gives them.
using Attributes = std::vector<std::pair<std::string_view, const Attribute*>>;

/// Notes what has been read, so that no input or attribute can be ignored by mistake.
class Call {
 public:
  /// A gap among the inputs is a null value. `wanted` tells for each output whether anything reads it.
  Call(Surroundings& around, Values inputs, Attributes attributes, std::vector<bool> wanted);
  void expect_all_read() const;

  Graph& graph() const { return around_.graph(); }
  Foresight& foresight() const { return around_.foresight(); }
  int64_t opset() const { return around_.opset(); }
  int64_t output_count() const { return std::ssize(wanted_); }
  bool wants(size_t output) const { return output < wanted_.size() && wanted_[output]; }

  // Inputs.
  bool has(size_t input);
  Value operator[](size_t input);
  /// At least one.
  Values inputs();
  // Inputs that must be known while importing. `what` names them in the error.
  Shape sizes(Value x, std::string_view what) const;
  Dim size(Value x, std::string_view what) const;
  std::vector<Fraction> fractions(Value x, std::string_view what) const;
  Ints fixed_integers(Value x, std::string_view what) const;
  bool fixed_flag(Value x, std::string_view what) const;
  /// A list that was the attribute `name` before opset `moved`, and has been an input since.
  std::optional<Shape> list(std::string_view name, int64_t moved, size_t input);
  std::optional<Ints> fixed_list(std::string_view name, int64_t moved, size_t input);

  // Attributes. One without a default must be there.
  bool has(std::string_view name) const;
  /// For those that make no difference at inference, or only to types that Kiln lacks.
  void ignore(std::initializer_list<std::string_view> names);
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {});
  /// From 1 to INT32_MAX.
  int64_t positive(std::string_view name, std::optional<int64_t> otherwise = {});
  bool flag(std::string_view name, bool otherwise = false) { return integer(name, otherwise ? 1 : 0) != 0; }
  /// The attribute "axis", made non-negative.
  int64_t axis(int64_t rank, std::optional<int64_t> otherwise = {}) {
    return resolve_axis(integer("axis", otherwise), rank);
  }
  double real(std::string_view name, std::optional<float> otherwise = {});
  std::string_view text(std::string_view name);
  /// The first option is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> options);
  Ints integers(std::string_view name, std::optional<Ints> otherwise = {});
  std::vector<double> reals(std::string_view name);
  Tensor tensor(std::string_view name);
  DType dtype(std::string_view name, std::optional<DType> otherwise = {});
  /// Adds the nodes of a graph attribute, and returns its outputs.
  Values inline_graph(std::string_view name);

 private:
  const Attribute& read(std::string_view name, Attribute::Kind kind);
  [[noreturn]] void fail_unknown(Value x, std::string_view what) const;

  Surroundings& around_;
  Values inputs_;
  Attributes attributes_;
  std::vector<bool> wanted_, inputs_read_, attributes_read_;
};

}  // namespace kiln::onnx
