#include "import/foresight.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "graph/builder.h"
#include "reference/reference.h"

namespace kiln {
namespace {

/// Every step is kept, so a small file could otherwise ask for any amount of memory.
constexpr size_t most_worked_out_bytes = 256 << 20;

bool has_open_attributes(const Op& op) {
  bool open = false;
  const auto look = [&]<class T>(std::string_view /*key*/, const T& field) {
    if constexpr (std::is_same_v<T, Shape>) open = open || !is_static(field);
    if constexpr (std::is_same_v<T, Dim>) open = open || !field.is_constant();
  };
  std::visit([&]<class T>(const T& each) { T::fields(each, look); }, op);
  return open;
}

Tensor run(const Op& op, const std::vector<Tensor>& inputs, DType dtype, const Shape& shape) {
  std::vector<Strided> views(inputs.size());
  std::ranges::transform(inputs, views.begin(), &Tensor::strided);
  return reference::evaluate(op, views, dtype, evaluate(shape));
}

int64_t count_of(Value x) { return product(x.shape()).value(); }

/// Where element `index` of a tensor of `shape` lies in one of `smaller`, which broadcasts to it.
int64_t broadcast_position(int64_t index, const Shape& shape, const Shape& smaller) {
  int64_t position = 0;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis].value()) {
    position += index % shape[axis].value() % smaller[axis].value() * stride;
    stride *= smaller[axis].value();
  }
  return position;
}

Tensor tensor_of(const std::vector<Fraction>& elements, const Type& type) {
  Tensor tensor(type.dtype, evaluate(type.shape));
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const int64_t numerator = elements[i].numerator.value();
    const int64_t denominator = elements[i].denominator.value();
    denominator == 1 ? tensor.set_integer(i, numerator)
                     : tensor.set_real(i, static_cast<double>(numerator) / static_cast<double>(denominator));
  }
  return tensor;
}

}  // namespace

Foresight::Foresight(Graph& graph, std::vector<Tensor> answers) : graph_(graph), model_(std::make_shared<Shared>()) {
  model_->answers = std::move(answers);
  for (const auto& symbol : graph.symbols()) model_->symbols[symbol.first] = 0;
}

Foresight::Foresight(Graph& body, Foresight& outer)
    : graph_(body), outer_(&outer), model_(outer.model_), symbols_before_(model_->symbols_made) {}

std::optional<Tensor> Foresight::constant(Value x) { return known(x).constant; }

std::optional<std::vector<Fraction>> Foresight::elements(Value x) {
  const Known& value = known(x);
  if (!value.constant) return value.formulas;
  if (value.constant->count() > most_folded_elements) return std::nullopt;
  std::vector<Fraction> all;
  for (int64_t i = 0; i < value.constant->count(); ++i) {
    const std::optional<Fraction> element = Fraction::of_element(*value.constant, i);
    if (!element) return std::nullopt;
    all.push_back(*element);
  }
  return all;
}

Value Foresight::settled(Value x) {
  if (is_floating(x.dtype()) || x.constant() != nullptr || prospect(x) != Prospect::small) return x;
  const Known& value = known(x);
  if (value.constant) return kiln::constant(graph_, *value.constant);
  if (!value.formulas || !is_integer(x.dtype()) || x.as<Sizes>() != nullptr) return x;
  return graph_.add(Sizes{numerators_of(*value.formulas), evaluate(x.shape()), x.dtype()});
}

Foresight::Prospect Foresight::prospect(Value x) {
  while (std::ssize(prospects_) <= x.id()) {
    const Value next = graph_.value(static_cast<int>(prospects_.size()));
    Prospect worst = next.as<Input>() != nullptr || is_control(next.node().op) ? Prospect::hopeless : Prospect::small;
    for (const Value input : next.node().inputs) worst = std::max(worst, prospects_[input.id()]);
    if (learnt_.contains(next.id())) worst = Prospect::small;
    if (!is_static(next.shape())) {
      worst = Prospect::hopeless;
    } else if (count_of(next) > most_folded_elements) {
      worst = std::max(worst, Prospect::vast);
    } else if (count_of(next) > most_followed_elements) {
      worst = std::max(worst, Prospect::large);
    }
    prospects_.push_back(worst);
  }
  return prospects_[x.id()];
}

const Foresight::Known& Foresight::known(Value x) {
  if (prospect(x) >= Prospect::vast) return known_[x.id()];
  if (const auto found = known_.find(x.id()); found != known_.end()) return found->second;
  // Without recursion, since a chain may be as long as the model.
  for (std::vector<Value> pending{x}; !pending.empty();) {
    const Value next = pending.back();
    const size_t depth = pending.size();
    for (const Value input : next.node().inputs) {
      if (!known_.contains(input.id())) pending.push_back(input);
    }
    if (pending.size() > depth) continue;
    if (!known_.contains(next.id())) known_[next.id()] = work_out(next);
    pending.pop_back();
  }
  return known_.at(x.id());
}

void Foresight::learn(Value x, Known value) {
  if (learnt_.contains(x.id())) return;
  // Whatever was given up on since may be known now.
  for (int id = x.id(); id < std::ssize(prospects_); ++id) {
    const auto found = known_.find(id);
    if (found != known_.end() && !found->second.constant && !found->second.formulas) known_.erase(found);
  }
  prospects_.resize(std::min<size_t>(prospects_.size(), x.id()));
  learnt_.insert(x.id());
  known_[x.id()] = std::move(value);
}

Foresight::Known Foresight::work_out(Value x) {
  if (x.constant() != nullptr) return {.constant = *x.constant()};
  const Node& node = x.node();
  std::vector<Tensor> inputs;
  for (const Value input : node.inputs) {
    if (const auto& value = known_.at(input.id()).constant) inputs.push_back(*value);
  }
  if (inputs.size() == node.inputs.size() && !has_open_attributes(node.op)) {
    if (count_of(x) > most_folded_elements / 64) {
      size_t bytes = 0;
      for (const auto& [id, each] : known_) {
        if (each.constant && graph_.value(id).constant() == nullptr) bytes += each.constant->bytes().size;
      }
      if (bytes > most_worked_out_bytes) {
        fail("the model works out more than {} of constants to decide its shapes; export it with them folded",
             describe_bytes(most_worked_out_bytes));
      }
    }
    return {.constant = run(node.op, inputs, x.dtype(), x.shape())};
  }
  if (count_of(x) > most_followed_elements) return {};
  std::optional<std::vector<Fraction>> formulas;
  try {
    formulas = follow(x);
  } catch (const Failure& failure) {
    // Arithmetic that overflows or grows too complex for a size can still be done on the device.
    if (failure.fault() != Fault::input) throw;
  }
  const auto fixed = [](const Fraction& each) {
    return each.numerator.is_constant() && each.denominator.is_constant();
  };
  if (formulas && std::ranges::all_of(*formulas, fixed)) return {.constant = tensor_of(*formulas, x.type())};
  return {.formulas = std::move(formulas)};
}

std::optional<std::vector<Fraction>> Foresight::follow(Value x) {
  if (const auto* op = x.as<Map>()) return follow_map(x, op->expr);
  if (const auto* op = x.as<Reduce>()) return follow_reduction(x, op->kind);
  if (x.as<Reshape>() != nullptr) return elements(x.input(0));
  if (x.as<Reindex>() != nullptr || x.as<Concat>() != nullptr || x.as<Gather>() != nullptr) return follow_movement(x);
  const auto* sizes = x.as<Sizes>();
  const auto* iota = x.as<Iota>();
  if (sizes == nullptr && iota == nullptr) return std::nullopt;
  std::vector<Fraction> all(count_of(x));
  for (int64_t i = 0; i < count_of(x); ++i)
    all[i] = {sizes != nullptr ? sizes->values[i] : iota->start + iota->step * i};
  return all;
}

std::optional<Tensor> Foresight::moved_positions(Value x) {
  if (x.as<Reindex>() == nullptr && x.as<Concat>() == nullptr && x.as<Gather>() == nullptr) return std::nullopt;
  if (has_open_attributes(x.node().op)) return std::nullopt;
  int64_t next = 1;  // Position 0 is the 0 that a Gather finds outside its data.
  std::vector<Tensor> inputs;
  for (const Value input : x.node().inputs) {
    if (x.as<Gather>() != nullptr && !inputs.empty()) {
      const std::optional<Tensor> indices = constant(input);
      if (!indices) return std::nullopt;
      inputs.push_back(*indices);
      continue;
    }
    if (!is_static(input.shape()) || count_of(input) > most_folded_elements) return std::nullopt;
    Ints positions(count_of(input));
    std::iota(positions.begin(), positions.end(), next);
    next += count_of(input);
    inputs.push_back(Tensor::of_integers(DType::i64, evaluate(input.shape()), positions));
  }
  return run(x.node().op, inputs, DType::i64, x.shape());
}

std::optional<std::vector<Fraction>> Foresight::follow_movement(Value x) {
  const std::optional<Tensor> positions = moved_positions(x);
  if (!positions) return std::nullopt;
  std::vector<Fraction> pool(1);
  for (const Value input : x.node().inputs) {
    const auto part = elements(input);
    if (!part) return std::nullopt;
    pool.insert(pool.end(), part->begin(), part->end());
  }
  std::vector<Fraction> moved(positions->count());
  for (int64_t i = 0; i < positions->count(); ++i) moved[i] = pool.at(positions->integer_at(i));
  return moved;
}

std::optional<std::vector<Fraction>> Foresight::follow_map(Value x, const Expr& expr) {
  std::vector<std::vector<Fraction>> operands(count_of(x));
  for (const Value input : x.node().inputs) {
    const auto all = elements(input);
    if (!all) return std::nullopt;
    for (int64_t i = 0; i < count_of(x); ++i)
      operands[i].push_back((*all)[broadcast_position(i, x.shape(), input.shape())]);
  }
  std::vector<Fraction> results;
  for (const std::vector<Fraction>& each : operands) {
    const std::optional<Fraction> result = evaluate(graph_, expr, each);
    if (!result) return std::nullopt;
    results.push_back(*result);
  }
  return results;
}

std::optional<Dim> Foresight::mapped_size(Element element, int depth) {
  constexpr int deepest_map = 4;
  const Value x = element.tensor;
  if (depth == deepest_map || !is_followed(x)) return std::nullopt;
  std::vector<Fraction> operands;
  for (const Value input : x.node().inputs) {
    if (is_floating(input.dtype()) || !is_static(input.shape())) return std::nullopt;
    const int64_t index = broadcast_position(element.index, x.shape(), input.shape());
    const std::optional<Dim> size = size_at(source_of({input, index}), depth + 1);
    if (!size) return std::nullopt;
    operands.push_back({*size});
  }
  try {
    const std::optional<Fraction> result = evaluate(graph_, x.as<Map>()->expr, operands);
    return result ? std::optional(result->numerator) : std::nullopt;
  } catch (const Failure& failure) {
    if (failure.fault() != Fault::input) throw;
    return std::nullopt;  // It overflows, or is too complex for a size.
  }
}

std::optional<std::vector<Fraction>> Foresight::follow_reduction(Value x, Reduce::Kind kind) {
  const auto all = elements(x.input(0));
  if (!all || all->empty() || kind == Reduce::Kind::mean || kind >= Reduce::Kind::arg_max) return std::nullopt;
  constexpr std::array steps{Fn::add, Fn::add, Fn::mul, Fn::max, Fn::min};
  Expr step;
  const int total = step.input(0, x.dtype());
  step.apply(steps.at(static_cast<size_t>(kind)), total, step.input(1, x.dtype()));
  std::vector<Fraction> totals;
  for (int64_t i = 0; i < std::ssize(*all); ++i) {
    const int64_t position = broadcast_position(i, x.input(0).shape(), x.shape());
    if (position == std::ssize(totals)) {
      totals.push_back((*all)[i]);
    } else if (const auto sum = evaluate(graph_, step, {totals[position], (*all)[i]})) {
      totals[position] = *sum;
    } else {
      return std::nullopt;
    }
  }
  return totals;
}

}  // namespace kiln
