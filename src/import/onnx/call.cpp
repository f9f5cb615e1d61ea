#include "import/onnx/call.h"

#include <algorithm>

#include "import/onnx/weights.h"

namespace kiln::onnx {
namespace {

using Kind = Attribute::Kind;

std::string label(Value x) { return x.node().names.empty() ? "" : strf(" (\"{}\")", x.node().names.back()); }

Ints fixed(const Shape& values, std::string_view what) {
  if (is_static(values)) return evaluate(values);
  fail("{} must not change with the input shapes, but is {}; fix them with --shape", what, describe(values));
}

/// The names of the graph's inputs whose elements `x` is computed from.
std::vector<std::string> inputs_behind(Value x) {
  std::vector<bool> reached(x.id() + 1);
  reached.back() = true;
  std::vector<std::string> names;
  for (int id = x.id(); id >= 0; --id) {
    if (!reached[id]) continue;
    const Value each = x.graph().value(id);
    for (const Value input : each.node().inputs) reached[input.id()] = true;
    if (const auto* input = each.as<Input>()) names.insert(names.begin(), input->tensor);
  }
  return names;
}

}  // namespace

Call::Call(Surroundings& around, Values inputs, Attributes attributes, std::vector<bool> wanted)
    : around_(around),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)),
      wanted_(std::move(wanted)),
      inputs_read_(inputs_.size()),
      attributes_read_(attributes_.size()) {}

void Call::expect_all_read() const {
  constexpr std::string_view remedy = "export the model without it, or with another opset";
  for (size_t i = 0; i < attributes_.size(); ++i) {
    if (!attributes_read_[i]) fail("the attribute \"{}\" is not supported; {}", attributes_[i].first, remedy);
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i] && !inputs_read_[i]) fail("input {}{} is not supported; {}", i, label(inputs_[i]), remedy);
  }
}

bool Call::has(size_t input) {
  if (input >= inputs_.size()) return false;
  inputs_read_[input] = true;
  return static_cast<bool>(inputs_[input]);
}

Value Call::operator[](size_t input) {
  if (!has(input)) fail("input {} is missing; export the model again", input);
  return inputs_[input];
}

Values Call::inputs() {
  Values all{(*this)[0]};
  while (all.size() < inputs_.size()) all.push_back((*this)[all.size()]);
  return all;
}

void Call::fail_unknown(Value x, std::string_view what) const {
  const std::vector<std::string> names = inputs_behind(x);
  if (!names.empty()) {
    fail(
        "{}{} must be known before the model runs, but depends on the values in {}; make that a constant with --set "
        "or when exporting",
        what, label(x), list_names(names));
  }
  if (graph().symbols().empty()) fail("{}{} is too large or not finite; check the model", what, label(x));
  fail("{}{} cannot be worked out while dimensions are open; fix the input shapes with --shape", what, label(x));
}

std::vector<Fraction> Call::fractions(Value x, std::string_view what) const {
  auto elements = foresight().elements(x);
  if (!elements) fail_unknown(x, what);
  return std::move(*elements);
}

Shape Call::sizes(Value x, std::string_view what) const {
  if (is_floating(x.dtype())) fail("{}{} must be integers, not {}; add a Cast", what, label(x), name_of(x.dtype()));
  Shape values;
  for (const Fraction& element : fractions(x, what)) values.push_back(element.numerator);
  return values;
}

Dim Call::size(Value x, std::string_view what) const {
  if (product(x.shape()) != 1) fail("{}{} must be one value, not {}", what, label(x), x.type().text());
  return sizes(x, what)[0];
}

Ints Call::fixed_integers(Value x, std::string_view what) const { return fixed(sizes(x, what), what); }

bool Call::fixed_flag(Value x, std::string_view what) const {
  const Dim value = size(x, what);
  if (!value.is_constant()) fail_unknown(x, what);
  return value != 0;
}

std::optional<Shape> Call::list(std::string_view name, int64_t moved, size_t input) {
  if (opset() < moved) return has(name) ? std::optional(to_shape(integers(name))) : std::nullopt;
  return has(input) ? std::optional(sizes(inputs_[input], strf("the list of {}", name))) : std::nullopt;
}

std::optional<Ints> Call::fixed_list(std::string_view name, int64_t moved, size_t input) {
  const std::optional<Shape> values = list(name, moved, input);
  return values ? std::optional(fixed(*values, strf("the list of {}", name))) : std::nullopt;
}

bool Call::has(std::string_view name) const {
  return std::ranges::any_of(attributes_, [&](const auto& each) { return each.first == name; });
}

void Call::ignore(std::initializer_list<std::string_view> names) {
  for (size_t i = 0; i < attributes_.size(); ++i) {
    if (std::ranges::find(names, attributes_[i].first) != names.end()) attributes_read_[i] = true;
  }
}

const Attribute& Call::read(std::string_view name, Kind kind) {
  for (size_t i = 0; i < attributes_.size(); ++i) {
    if (attributes_[i].first != name) continue;
    const Attribute& attribute = *attributes_[i].second;
    if (attribute.kind != kind || (kind == Kind::graph && !attribute.graph)) {
      fail("the attribute \"{}\" has the wrong type; export the model again", name);
    }
    attributes_read_[i] = true;
    return attribute;
  }
  fail("the attribute \"{}\" is missing; export the model again", name);
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> otherwise) {
  if (otherwise && !has(name)) return *otherwise;
  const Ints& values = read(name, Kind::integer).integers;
  return values.empty() ? 0 : values.back();  // Writers of proto3 leave a 0 out.
}

int64_t Call::positive(std::string_view name, std::optional<int64_t> otherwise) {
  const int64_t value = integer(name, otherwise);
  if (value < 1 || value > INT32_MAX) fail("the attribute \"{}\" must be a positive size, not {}", name, value);
  return value;
}

double Call::real(std::string_view name, std::optional<float> otherwise) {
  if (otherwise && !has(name)) return *otherwise;
  const std::vector<double>& values = read(name, Kind::real).reals;
  return values.empty() ? 0 : values.back();
}

std::string_view Call::text(std::string_view name) { return read(name, Kind::text).bytes; }

std::string_view Call::choice(std::string_view name, std::initializer_list<std::string_view> options) {
  const std::string_view value = has(name) ? text(name) : "";
  if (value.empty()) return *options.begin();
  if (std::ranges::find(options, value) == options.end()) {
    fail("the attribute \"{}\" is \"{}\", but must be one of {}", name, value, join(options, ", "));
  }
  return value;
}

Ints Call::integers(std::string_view name, std::optional<Ints> otherwise) {
  if (otherwise && !has(name)) return std::move(*otherwise);
  return read(name, Kind::integers).integers;
}

std::vector<double> Call::reals(std::string_view name) { return read(name, Kind::reals).reals; }

Tensor Call::tensor(std::string_view name) { return around_.load(read(name, Kind::tensor).bytes); }

DType Call::dtype(std::string_view name, std::optional<DType> otherwise) {
  const int64_t code = otherwise ? integer(name, 0) : integer(name);
  return otherwise && code == 0 ? *otherwise : dtype_of(code);
}

Values Call::inline_graph(std::string_view name) { return around_.inline_graph(*read(name, Kind::graph).graph); }

}  // namespace kiln::onnx
