#include "runtime/shapes.h"

#include "graph/symbols.h"

namespace kiln::runtime {
namespace {

[[noreturn]] void fail_shape(const Port& port, const Ints& shape, const std::string& why) {
  fail("input \"{}\" is {}, and cannot have the shape [{}]: {}", port.name, port.type.text(), join(shape, ", "), why);
}

}  // namespace

bool InputShapes::set(size_t input, const Ints& shape) {
  if (given_[input] == shape) return false;
  const Port& port = inputs_[input];
  if (shape.size() != port.type.shape.size()) {
    fail_shape(port, shape, strf("it has {} axes, not {}", port.type.rank(), shape.size()));
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim& dim = port.type.shape[axis];
    if (dim.is_constant() && dim != shape[axis]) {
      fail_shape(port, shape, strf("axis {} is fixed at {}; build again for another size", axis, dim.value()));
    }
    const std::optional<std::string> name = dim.symbol_name();
    if (!name) continue;
    const DimRange& range = dims_.at(*name);
    if (shape[axis] < range.least || shape[axis] > range.greatest) {
      const std::string remedy = shape[axis] == 0 ? strf("{}=0:USUAL:GREATEST", *name) : "for another range";
      fail_shape(
          port, shape,
          strf("\"{}\" must be from {} to {}; build again with --dim {}", *name, range.least, range.greatest, remedy));
    }
  }
  byte_count(port.type.dtype, shape);  // Fails on overflow.
  given_[input] = shape;
  return true;
}

Bindings InputShapes::known() const {
  Bindings sizes;
  std::map<std::string, const Port*> sources;
  for (size_t input = 0; input < given_.size(); ++input) {
    const Port& port = inputs_[input];
    const Ints shape = given_[input].value_or(Ints{});
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::optional<std::string> name = port.type.shape[axis].symbol_name();
      if (!name) continue;
      const Port* source = sources.try_emplace(*name, &port).first->second;
      const int64_t size = sizes.try_emplace(*name, shape[axis]).first->second;
      if (size != shape[axis]) {
        fail("dimension \"{}\" is {} in input \"{}\" but {} in input \"{}\"; set shapes that agree", *name, size,
             source->name, shape[axis], port.name);
      }
    }
  }
  return sizes;
}

Ints InputShapes::shape_at(size_t input, const Bindings& sizes) const {
  const Port& port = inputs_[input];
  std::map<std::string, Interval> symbols;
  for (const Dim& dim : port.type.shape) dim.collect_symbols(symbols);
  for (const auto& symbol : symbols) {
    if (!sizes.contains(symbol.first)) {
      fail("input \"{}\" is {}, and \"{}\" has no size yet; set the input's shape first", port.name, port.type.text(),
           symbol.first);
    }
  }
  return evaluate(port.type.shape, sizes);
}

Ints InputShapes::of_input(size_t input) const {
  if (const std::optional<Ints>& shape = given_[input]) return *shape;
  return shape_at(input, is_static(inputs_[input].type.shape) ? Bindings{} : known());
}

Bindings InputShapes::solve() const {
  Bindings sizes = known();
  for (size_t input = 0; input < given_.size(); ++input) {
    const Ints shape = shape_at(input, sizes);
    const Ints given = given_[input].value_or(shape);
    if (given != shape) {
      fail_shape(inputs_[input], given, strf("the other sizes make it [{}]", join(shape, ", ")));
    }
  }
  Graph decided;  // The other checks wait for sizes that depend on data.
  for (const Check& check : graph_.checks) {
    if (is_decided(check, sizes)) decided.checks.push_back(check);
  }
  decided.test_checks(sizes);
  return sizes;
}

}  // namespace kiln::runtime
