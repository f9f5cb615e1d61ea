// How Foresight learns what it cannot work out: by measuring, by asking, or from the graph around a body.
#include <algorithm>

#include "core/error.h"
#include "graph/builder.h"
#include "graph/symbols.h"
#include "import/foresight.h"
#include "import/formulas.h"

namespace kiln {
namespace {

/// How far back a value is compared with others, or traced to its source. Beyond that it may be measured twice.
constexpr int deepest_search = 48;

bool only_widens(Value x) {
  const auto* op = x.as<Map>();
  return op != nullptr && x.node().inputs.size() == 1 && op->expr.steps().size() == 2 &&
         op->expr.result().fn == Fn::cast && x.dtype() == DType::i64 && x.input(0).dtype() == DType::i32;
}

/// Copies `x` and what it needs into another graph. `shortcut` may give a node's copy itself, or null to give up.
template <class Shortcut>
Value copy_cone(Value x, Graph& into, std::unordered_map<int, Value>& copies, Shortcut shortcut) {
  const Origin stamp = into.stamp;
  // Without recursion, since a chain may be as long as the model.
  for (std::vector<Value> pending{x}; !pending.empty();) {
    const Value next = pending.back();
    if (copies.contains(next.id())) {
      pending.pop_back();
    } else if (const std::optional<Value> given = shortcut(next)) {
      if (!*given) return {};
      copies[next.id()] = *given;
    } else {
      std::vector<Value> inputs;
      for (const Value input : next.node().inputs) {
        const auto found = copies.find(input.id());
        found != copies.end() ? inputs.push_back(found->second) : pending.push_back(input);
      }
      if (inputs.size() < next.node().inputs.size()) continue;
      into.stamp = next.node().origin;
      copies[next.id()] = into.add(next.node().op, std::move(inputs));
      into.stamp = stamp;
    }
  }
  return copies.at(x.id());
}

}  // namespace

Dim Foresight::new_symbol(Interval bounds) {
  if (bounds.least == bounds.greatest) ++bounds.greatest;  // Or it would be a number.
  while (true) {
    const std::string name = strf("?{}", ++model_->symbols_made);
    if (model_->symbols.emplace(name, model_->symbols_made).second) return Dim::symbol(name, bounds);
  }
}

bool Foresight::owns(const Dim& size) const {
  Symbols symbols;
  size.collect_symbols(symbols);
  return std::ranges::any_of(symbols, [&](const auto& symbol) {
    const auto found = model_->symbols.find(symbol.first);
    return found != model_->symbols.end() && found->second > symbols_before_;
  });
}

int Foresight::number_of(Value x, int depth) {
  if (const auto found = numbers_.find(x.id()); found != numbers_.end()) return found->second;
  std::string recipe = strf("%{}", x.id());
  if (x.constant() != nullptr) {
    if (is_followed(x)) recipe = x.type().text() + std::string(x.constant()->bytes().view());
  } else if (depth < deepest_search && !is_control(x.node().op)) {
    recipe = describe(x.node().op);
    for (const Value input : x.node().inputs) recipe += strf(" {}", number_of(input, depth + 1));
  }
  return numbers_[x.id()] = recipes_.emplace(recipe, static_cast<int>(recipes_.size())).first->second;
}

Foresight::Element Foresight::source_of(Element element) {
  for (int depth = 0; depth < deepest_search; ++depth) {
    const Value x = element.tensor;
    if (!is_followed(x) || prospect(x) == Prospect::small) break;
    if ((x.as<Reshape>() != nullptr || only_widens(x)) && is_followed(x.input(0))) {
      element.tensor = x.input(0);
      continue;
    }
    const std::optional<Tensor> positions =
        std::ranges::all_of(x.node().inputs, is_followed) ? moved_positions(x) : std::nullopt;
    if (!positions || positions->integer_at(element.index) == 0) break;
    element.index = positions->integer_at(element.index) - 1;
    for (const Value input : x.node().inputs) {
      element.tensor = input;
      if (element.index < product(input.shape()).value()) break;
      element.index -= product(input.shape()).value();
    }
  }
  return element;
}

std::optional<Dim> Foresight::size_at(Element source, int depth) {
  const Known& value = known(source.tensor);
  if (value.formulas) return (*value.formulas)[source.index].numerator;
  if (value.constant) {
    if (const auto element = Fraction::of_element(*value.constant, source.index)) return element->numerator;
  }
  const auto found = measured_.find({number_of(source.tensor), source.index});
  if (found != measured_.end()) return found->second;
  if (source.tensor.as<Map>() != nullptr) return mapped_size(source, depth);
  const Value outside = original(source.tensor);
  return outside ? outer_->size_at(outer_->source_of({outside, source.index})) : std::nullopt;
}

Outline Foresight::partly(Value x) {
  const int64_t count = element_count(evaluate(x.shape()));
  if (count > most_folded_elements) fail("{} is too large to be a list of sizes; check the model", x.type().text());
  Outline sizes(count);
  for (int64_t i = 0; i < count; ++i) sizes[i] = size_at(source_of({x, i}));
  return sizes;
}

void Foresight::learn_if_complete(Value x) {
  if (!is_integer(x.dtype()) || !is_followed(x) || prospect(x) == Prospect::small) return;
  std::vector<Fraction> formulas;
  Shape sizes;
  for (const std::optional<Dim>& size : partly(x)) {
    if (!size) return;
    formulas.push_back({*size});
    sizes.push_back(*size);
  }
  if (is_static(sizes))
    return learn(x, {.constant = Tensor::of_integers(x.dtype(), evaluate(x.shape()), evaluate(sizes))});
  learn(x, {.formulas = std::move(formulas)});
}

Shape Foresight::measure(Value x, Interval bounds, const Dim& usual) {
  const size_t count = partly(cast(x, DType::i64)).size();
  return measure(x, std::vector(count, bounds), Shape(count, usual));
}

Shape Foresight::measure(Value x, const std::vector<Interval>& bounds, const Shape& usual) {
  x = cast(x, DType::i64);
  const int64_t count = std::ssize(bounds);
  Shape sizes;
  Measure op;
  Ints unknown;
  std::vector<Value> touched;
  for (int64_t i = 0; i < count; ++i) {
    const Element source = source_of({x, i});
    std::optional<Dim> size = size_at(source);
    if (!size) {
      size = measured_[{number_of(source.tensor), source.index}] = new_symbol(bounds[i]);
      op.symbols.push_back(*size);
      op.usual.push_back(min(max(usual.at(i), bounds[i].least), bounds[i].greatest));
      unknown.push_back(i);
    }
    if (touched.empty() || touched.back() != source.tensor) touched.push_back(source.tensor);
    sizes.push_back(*size);
  }
  if (!unknown.empty()) {
    const Value all = reshape(x, {count});
    graph_.add(op, {std::ssize(unknown) == count ? all : gather(all, sizes_tensor(graph_, to_shape(unknown)), 0)});
  }
  touched.push_back(x);
  for (const Value each : touched) learn_if_complete(each);
  return sizes;
}

Shape Foresight::measure_parts(Value lengths, const Dim& total) {
  const int64_t count = std::ssize(partly(lengths));
  if (count == 0) return {};
  Shape usual(count, floor_div(total, count));
  usual.back() = total - usual[0] * (count - 1);
  const Interval bounds{0, std::min<int64_t>(total.bounds().greatest, INT32_MAX)};
  return measure(lengths, std::vector(count, bounds), usual);
}

Tensor Foresight::ask(Value x, std::string_view what) {
  if (std::optional<Tensor> value = constant(x)) return std::move(*value);
  return answer(x, strf("{} needs to know {}", describe(graph_.stamp), what));
}

Ints Foresight::ask_integers(Value x, std::string_view what) {
  if (product(x.shape()) == 0) return {};
  const Tensor values = ask(x, what);
  Ints numbers(values.count());
  for (int64_t i = 0; i < values.count(); ++i) numbers[i] = values.integer_at(i);
  return numbers;
}

Ints Foresight::ask(const Shape& sizes, std::string_view what) {
  return is_static(sizes) ? evaluate(sizes) : ask_integers(sizes_tensor(graph_, sizes), what);
}

Value Foresight::fixed(Value x, std::string_view what) { return reshape(x, to_shape(ask(x.shape(), what))); }

Tensor Foresight::answer(Value x, const std::string& why) {
  if (std::optional<Tensor> value = constant(x)) return std::move(*value);
  const int number = number_of(x);
  if (!answered_.contains(number) && in_body()) {
    const Value outside = hoisted(x);
    if (!outside) throw Undecided(why);
    answered_[number] = outer_->answer(outside, why);
  } else if (!answered_.contains(number)) {
    if (model_->answers_used == model_->answers.size()) throw Unanswered(x, why);
    const Tensor& given = model_->answers[model_->answers_used++];
    const bool fits = is_static(x.shape()) ? to_shape(given.shape()) == x.shape() : given.type().rank() == x.rank();
    if (!fits) fail("{}, which is {}, but was told {}", why, x.type().text(), given.type().text());
    answered_[number] = given.dtype() == x.dtype() ? given : given.converted(x.dtype());
  }
  if (is_followed(x)) learn(x, {.constant = answered_.at(number)});
  return answered_.at(number);
}

Value Foresight::hoisted(Value x) {
  Graph& outside = outer_->graph_;
  const size_t checks = outside.checks.size();
  std::unordered_map<int, Value> copies;
  const Value copy = copy_cone(x, outside, copies, [&](Value each) -> std::optional<Value> {
    if (each.as<Input>() != nullptr || is_control(each.node().op)) return original(each);
    for (const auto& [name, bounds] : symbols_used_by(each.node())) {
      if (owns(Dim::symbol(name, bounds))) return Value();
    }
    return std::nullopt;
  });
  // What the body checks need not hold when it does not run.
  if (outside.checks.size() == checks) return copy;
  outside.checks.resize(checks);
  return {};
}

Value Foresight::capture(Value x) {
  if (&x.graph() == &graph_) return x;
  ensure(in_body(), "a value of another graph");
  x = outer_->capture(x);
  if (outer_->prospect(x) == Prospect::hopeless) return input_for(x);
  return copy_cone(x, graph_, remade_, [&](Value each) -> std::optional<Value> {
    if (!outer_->learnt_.contains(each.id())) return std::nullopt;
    const Known& value = outer_->known(each);
    if (value.constant) return kiln::constant(graph_, *value.constant);
    return graph_.add(Sizes{numerators_of(*value.formulas), evaluate(each.shape()), each.dtype()});
  });
}

Value Foresight::input_for(Value outer) {
  Value& input = inputs_[outer.id()];
  if (!input) {
    input = graph_.add(Input{strf("captured {}", originals_.size()), outer.type()});
    originals_[input.id()] = outer;
  }
  return input;
}

Value Foresight::original(Value input) const {
  const auto found = originals_.find(input.id());
  return found == originals_.end() ? Value() : found->second;
}

}  // namespace kiln
