// One node, as its importer sees it.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "import/control.h"
#include "import/formulas.h"
#include "import/onnx/proto.h"

namespace kiln::onnx {

/// What a node can reach besides its own inputs and attributes.
class Surroundings {
 public:
  virtual ~Surroundings() = default;
  virtual Graph& graph() = 0;
  virtual Foresight& foresight() = 0;
  virtual int64_t opset() const = 0;
  virtual Tensor load(std::string_view encoded, bool is_sparse) = 0;
  /// Adds the nodes of a subgraph to the graph of `inside`, and returns its outputs: gaps for those not `wanted`.
  virtual Items run_graph(const GraphProto& body, Foresight& inside, const Items& arguments,
                          const std::vector<bool>& wanted) = 0;
};

/// Attributes by the names that the node gives them.
using Attributes = std::vector<std::pair<std::string_view, const Attribute*>>;

/// Notes what has been read, so that no input or attribute can be ignored by mistake.
class Call {
 public:
  /// A gap among the inputs is an empty item. `wanted` tells for each output whether anything reads it.
  Call(Surroundings& around, Items inputs, Attributes attributes, std::vector<bool> wanted);
  void expect_all_read() const;

  Graph& graph() const { return around_.graph(); }
  Foresight& foresight() const { return around_.foresight(); }
  int64_t opset() const { return around_.opset(); }
  int64_t output_count() const { return std::ssize(wanted_); }
  bool wants(size_t output) const { return output < wanted_.size() && wanted_[output]; }
  /// Of what is more often a mistake of the export than meant.
  void warn(std::string message) { warnings_.push_back(std::move(message)); }
  const std::vector<std::string>& warnings() const { return warnings_; }

  // Inputs.
  bool has(size_t input);
  /// For one that may also be left out by giving an empty tensor.
  bool has_elements(size_t input) { return has(input) && product((*this)[input].shape()) != 0; }
  Value operator[](size_t input);
  /// At least one.
  Values inputs();
  size_t input_count() const { return inputs_.size(); }
  /// An input that need not be a tensor.
  const Item& item(size_t input);

  // Inputs that decide shapes. `what` names them in errors and questions.
  /// Those that depend on data are measured, and must then lie within `bounds`. `usual` is the size to tune for.
  Shape sizes(Value x, std::string_view what, Interval bounds = any_amount, const Dim& usual = 1) const;
  Dim size(Value x, std::string_view what, Interval bounds = any_amount, const Dim& usual = 1) const;
  /// The list itself, checked to be one of integers and given a fixed length.
  Value integer_list(Value x, std::string_view what) const;
  // These ask a question where they must.
  std::vector<Fraction> fractions(Value x, std::string_view what) const;
  Ints fixed_integers(Value x, std::string_view what) const;
  int64_t fixed_size(const Dim& size, std::string_view what) const { return foresight().ask(Shape{size}, what)[0]; }
  /// The same tensor, with no open size.
  Value with_fixed_shape(Value x, std::string_view what) const { return foresight().fixed(x, what); }
  Value with_fixed_last_axis(Value x, std::string_view what) const {
    return reshape(x, sizes_between(x, 0, x.rank() - 1) + Shape{fixed_size(x.dim(-1), what)});
  }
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
  Names texts(std::string_view name);
  Tensor tensor(std::string_view name);
  Tensor sparse_tensor(std::string_view name);
  DType dtype(std::string_view name, std::optional<DType> otherwise = {});
  const GraphProto& body(std::string_view name);
  /// Adds the nodes of a body to the graph of `inside`. See `choose` and `build_loop`; for loops written in C++,
  /// `repeat`.
  Items run(const GraphProto& body, Foresight& inside, const Items& arguments, const std::vector<bool>& wanted = {}) {
    return around_.run_graph(body, inside, arguments, wanted);
  }

 private:
  const Attribute& read(std::string_view name, Attribute::Kind kind);

  Surroundings& around_;
  Items inputs_;
  Attributes attributes_;
  std::vector<bool> wanted_, inputs_read_, attributes_read_;
  std::vector<std::string> warnings_;
};

}  // namespace kiln::onnx
