#include "import/inputs.h"

#include <algorithm>

#include "core/words.h"
#include "graph/builder.h"

namespace kiln {
namespace {

std::string axes_text(const std::vector<DeclaredAxis>& axes) {
  const auto text = [](const DeclaredAxis& axis) { return axis.size < 0 ? axis.name : std::to_string(axis.size); };
  return strf("[{}]", join(axes, ", ", text));
}

void expect_name(std::string_view option, std::string_view kind, const std::string& name,
                 const std::vector<std::string>& names) {
  if (std::ranges::find(names, name) != names.end()) return;
  fail("{} names \"{}\", but the model has no such {}; it has {}", option, name, kind, list_names(names));
}

/// Gives every open axis a name, and returns all the names.
std::vector<std::string> name_open_axes(std::vector<DeclaredInput>& inputs) {
  std::vector<std::string> names;
  std::vector<std::pair<DeclaredAxis*, std::string>> unnamed;
  const auto taken = [&](const std::string& name) { return std::ranges::find(names, name) != names.end(); };
  for (DeclaredInput& input : inputs) {
    for (size_t i = 0; input.axes && i < input.axes->size(); ++i) {
      DeclaredAxis& axis = (*input.axes)[i];
      if (axis.size >= 0 || taken(axis.name)) continue;
      if (axis.name.empty()) {
        unnamed.emplace_back(&axis, strf("{}_{}", input.name, i));
      } else {
        names.push_back(axis.name);
      }
    }
  }
  for (auto& [axis, name] : unnamed) {
    while (taken(name)) name += '_';
    axis->name = names.emplace_back(name);
  }
  return names;
}

/// Narrows the bounds of the input's open axes to the sizes of `shape`.
void fix_axes(const DeclaredInput& input, const Ints& shape, std::map<std::string, Interval>& bounds) {
  const auto refuse = [&](const std::string& why) {
    fail("--shape gives input \"{}\" the shape [{}], but {}", input.name, join(shape, ", "), why);
  };
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) refuse("a size cannot be negative");
  if (!input.axes) return;
  const std::vector<DeclaredAxis>& axes = *input.axes;
  if (axes.size() != shape.size()) refuse(strf("the model needs {} axes: {}", axes.size(), axes_text(axes)));
  for (size_t i = 0; i < shape.size(); ++i) {
    if (axes[i].size == shape[i]) continue;
    if (axes[i].size >= 0)
      refuse(strf("the model fixes axis {}: {}; export it with that axis open", i, axes_text(axes)));
    Interval& range = bounds.try_emplace(axes[i].name, Interval{shape[i], shape[i]}).first->second;
    if (shape[i] < range.least || shape[i] > range.greatest) {
      refuse(strf("\"{}\" is already set to {}{}; make the options agree", axes[i].name, range.least,
                  range.least == range.greatest ? "" : strf(" to {}", range.greatest)));
    }
    range = {shape[i], shape[i]};
  }
}

Tensor parse_values(const DeclaredInput& input, std::string_view text) {
  Tensor values(input.dtype, {std::ranges::count(text, ',') + 1});
  for (int64_t i = 0; i < values.count(); ++i) {
    std::string_view word = text.substr(0, text.find(','));
    text.remove_prefix(std::min(text.size(), word.size() + 1));
    while (word.starts_with(' ')) word.remove_prefix(1);
    if (word == "true" || word == "True") word = "1";
    if (word == "false" || word == "False") word = "0";
    double real = 0;
    int64_t integer = 0;
    const bool floating = is_floating(input.dtype);
    const bool parsed = floating ? parses_as(word, real) : parses_as(word, integer);
    floating ? values.set_real(i, real) : values.set_integer(i, integer);
    if (!parsed || (!floating && values.real_at(i) != static_cast<double>(integer))) {
      fail("--set gives input \"{}\" the value \"{}\", which is no {}", input.name, word, name_of(input.dtype));
    }
  }
  return values;
}

/// One value fills the whole shape. Several may settle one open axis.
Value set_input(Graph& graph, const DeclaredInput& input, const std::optional<Shape>& declared, std::string_view text) {
  const Tensor values = parse_values(input, text);
  Shape shape = declared.value_or(values.count() == 1 ? Shape{} : Shape{values.count()});
  const auto open = std::ranges::find_if_not(shape, &Dim::is_constant);
  if (open == shape.end() && values.count() == 1) return broadcast_to(constant(graph, values.reshaped({})), shape);
  if (open != shape.end()) {
    *open = 1;
    *open = exact_quotient(values.count(), product(shape)).value_or(0);
  }
  if (product(shape) != values.count()) {
    fail("--set gives input \"{}\" {} values, but its shape is {}; give them all, or fix the shape with --shape",
         input.name, values.count(), describe(declared.value_or(shape)));
  }
  return constant(graph, values.reshaped(evaluate(shape)));
}

std::optional<Shape> shape_of(const DeclaredInput& input, const std::map<std::string, Interval>& bounds) {
  if (!input.axes) return std::nullopt;
  Shape shape;
  for (const DeclaredAxis& axis : *input.axes) {
    const auto found = bounds.find(axis.name);
    shape.push_back(axis.size >= 0 ? axis.size
                                   : Dim::symbol(axis.name, found == bounds.end() ? any_size : found->second));
  }
  return shape;
}

}  // namespace

std::vector<Value> add_inputs(Graph& graph, std::vector<DeclaredInput> declared, const ImportOptions& options) {
  std::vector<std::string> names(declared.size());
  std::ranges::transform(declared, names.begin(), &DeclaredInput::name);
  for (const auto& [name, shape] : options.shapes) expect_name("--shape", "input", name, names);
  for (const auto& [name, text] : options.constants) expect_name("--set", "input", name, names);
  const std::vector<std::string> open = name_open_axes(declared);
  for (const auto& [name, range] : options.dims) {
    expect_name("--dim", "open dimension", name, open);
    if (range.least < 0 || range.least > range.greatest) {
      fail("--dim gives \"{}\" the sizes {} to {}; they must rise from 0 or more", name, range.least, range.greatest);
    }
  }

  std::map<std::string, Interval> bounds = options.dims;
  for (const DeclaredInput& input : declared) {
    if (options.shapes.contains(input.name)) fix_axes(input, options.shapes.at(input.name), bounds);
  }
  std::vector<Value> values;
  for (const DeclaredInput& input : declared) {
    const std::optional<Shape> shape =
        options.shapes.contains(input.name) ? to_shape(options.shapes.at(input.name)) : shape_of(input, bounds);
    if (options.constants.contains(input.name)) {
      values.push_back(set_input(graph, input, shape, options.constants.at(input.name)));
      continue;
    }
    if (!shape) fail("the model gives no shape for input \"{0}\"; give one, as in --shape {0}=1x3x224x224", input.name);
    try {
      values.push_back(graph.add(Input{input.name, {input.dtype, *shape}}));
    } catch (const Failure& failure) {
      throw failure.within(strf("input \"{}\"", input.name));
    }
  }
  return values;
}

std::string list_names(const std::vector<std::string>& names) {
  constexpr size_t most_shown = 12;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), most_shown); ++i) {
    if (i > 0) text += i + 1 == names.size() ? " and " : ", ";
    text += strf("\"{}\"", names[i]);
  }
  if (names.size() > most_shown) text += strf(" and {} more", names.size() - most_shown);
  return names.empty() ? "none" : text;
}

}  // namespace kiln
