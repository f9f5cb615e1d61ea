#include "import/onnx/call.h"

#include <algorithm>

#include "import/onnx/weights.h"

namespace kiln::onnx {
namespace {

using Kind = Attribute::Kind;

std::string label(Value x) { return x.node().names.empty() ? "" : strf(" (\"{}\")", x.node().names.back()); }

void expect_integers(Value x, std::string_view what) {
  if (is_floating(x.dtype())) fail("{}{} must be integers, not {}; add a Cast", what, label(x), name_of(x.dtype()));
}

void expect_one(Value x, std::string_view what) {
  if (is_static(x.shape()) && product(x.shape()) != 1)
    fail("{}{} must be one value, not {}", what, label(x), x.type().text());
}

}  // namespace

Call::Call(Surroundings& around, Items inputs, Attributes attributes, std::vector<bool> wanted)
    : around_(around),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)),
      wanted_(std::move(wanted)),
      inputs_read_(inputs_.size()),
      attributes_read_(attributes_.size()) {}

void Call::expect_all_read() const {
  constexpr std::string_view remedy = "export the model without it, or with another opset";
  for (size_t i = 0; i < attributes_.size(); ++i) {
    if (!attributes_read_[i]) refuse(strf("the attribute \"{}\" is not supported; {}", attributes_[i].first, remedy));
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!inputs_[i] || inputs_read_[i]) continue;
    const bool named = inputs_[i].kind == Item::Kind::tensor;
    refuse(strf("input {}{} is not supported; {}", i, named ? label(inputs_[i].parts[0]) : "", remedy));
  }
}

bool Call::has(size_t input) {
  if (input >= inputs_.size()) return false;
  inputs_read_[input] = true;
  return static_cast<bool>(inputs_[input]);
}

const Item& Call::item(size_t input) {
  if (!has(input)) fail("input {} is missing; export the model again", input);
  return inputs_[input];
}

Value Call::operator[](size_t input) {
  const Item& given = item(input);
  return given.kind == Item::Kind::tensor ? given.parts[0] : given.tensor(strf("input {}", input));
}

Values Call::inputs() {
  Values all{(*this)[0]};
  while (all.size() < inputs_.size()) all.push_back((*this)[all.size()]);
  return all;
}

Value Call::integer_list(Value x, std::string_view what) const {
  expect_integers(x, what);
  return is_static(x.shape()) ? x : foresight().fixed(x, strf("the length of {}{}", what, label(x)));
}

Shape Call::sizes(Value x, std::string_view what, Interval bounds, const Dim& usual) const {
  x = integer_list(x, what);
  const auto known = foresight().elements(x);
  return known ? numerators_of(*known) : foresight().measure(x, bounds, usual);
}

Dim Call::size(Value x, std::string_view what, Interval bounds, const Dim& usual) const {
  expect_one(x, what);
  return sizes(is_static(x.shape()) ? x : reshape(x, {}), what, bounds, usual)[0];
}

std::vector<Fraction> Call::fractions(Value x, std::string_view what) const {
  if (auto known = foresight().elements(x)) return std::move(*known);
  const Tensor values = foresight().ask(x, strf("{}{}", what, label(x)));
  std::vector<Fraction> all;
  for (int64_t i = 0; i < values.count(); ++i) {
    const std::optional<Fraction> element = Fraction::of_element(values, i);
    if (!element || i >= most_folded_elements) fail("{}{} is too large or not finite; check the model", what, label(x));
    all.push_back(*element);
  }
  return all;
}

Ints Call::fixed_integers(Value x, std::string_view what) const {
  expect_integers(x, what);
  return foresight().ask_integers(x, strf("{}{}", what, label(x)));
}

std::optional<Shape> Call::list(std::string_view name, int64_t moved, size_t input) {
  if (opset() < moved) return has(name) ? std::optional(to_shape(integers(name))) : std::nullopt;
  return has(input) ? std::optional(sizes((*this)[input], strf("the list of {}", name))) : std::nullopt;
}

std::optional<Ints> Call::fixed_list(std::string_view name, int64_t moved, size_t input) {
  if (opset() < moved) return has(name) ? std::optional(integers(name)) : std::nullopt;
  return has(input) ? std::optional(fixed_integers((*this)[input], strf("the list of {}", name))) : std::nullopt;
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
      refuse(strf("the attribute \"{}\" has the wrong type; export the model again", name));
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
    refuse(strf("the attribute \"{}\" is \"{}\", but must be one of {}", name, value, join(options, ", ")));
  }
  return value;
}

Ints Call::integers(std::string_view name, std::optional<Ints> otherwise) {
  if (otherwise && !has(name)) return std::move(*otherwise);
  return read(name, Kind::integers).integers;
}

std::vector<double> Call::reals(std::string_view name) { return read(name, Kind::reals).reals; }

Tensor Call::tensor(std::string_view name) { return around_.load(read(name, Kind::tensor).bytes, false); }

Tensor Call::sparse_tensor(std::string_view name) { return around_.load(read(name, Kind::sparse).bytes, true); }

DType Call::dtype(std::string_view name, std::optional<DType> otherwise) {
  const int64_t code = otherwise ? integer(name, 0) : integer(name);
  return otherwise && code == 0 ? *otherwise : dtype_of(code);
}

Names Call::texts(std::string_view name) { return read(name, Kind::texts).texts; }

const GraphProto& Call::body(std::string_view name) { return *read(name, Kind::graph).graph; }

}  // namespace kiln::onnx
