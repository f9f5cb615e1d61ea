#include "optimize/rules/pattern.h"

#include <cmath>
#include <utility>

#include "optimize/rules/values.h"

namespace kiln::rules {

struct Pattern::Part {
  enum class Kind : uint8_t { test, call, either, slot };
  Kind kind = Kind::test;
  std::vector<Pattern> children;
  std::function<bool(Value)> test;
  Fn fn = Fn::input;
  size_t slot = 0;
};

/// What is left to match. Carrying it along lets a late failure undo an early choice.
struct Pattern::Goal {
  const Pattern* pattern = nullptr;
  Value value;
  const Goal* next = nullptr;
};

Pattern::Pattern(Part part) : part_(std::make_shared<const Part>(std::move(part))) {}
Pattern::Pattern(double exactly) : Pattern([exactly](Value x) { return number(x) == exactly; }) {}
Pattern::Pattern(Fn fn, std::vector<Pattern> args) : Pattern(Part{Part::Kind::call, std::move(args), {}, fn}) {}
Pattern::Pattern(std::function<bool(Value)> test, std::vector<Pattern> inputs)
    : Pattern(Part{Part::Kind::test, std::move(inputs), std::move(test)}) {}

Pattern Pattern::any(size_t slot) { return Pattern(Part{.kind = Part::Kind::slot, .slot = slot}); }
Pattern Pattern::in(size_t slot) const {
  return Pattern(Part{.kind = Part::Kind::slot, .children = {*this}, .slot = slot});
}
Pattern operator|(const Pattern& a, const Pattern& b) {
  return Pattern(Pattern::Part{Pattern::Part::Kind::either, {a, b}});
}

Pattern Pattern::about(double value) {
  return Pattern([value](Value x) {
    const auto found = number(x);
    if (!found) return false;
    const double error = std::fabs(*found / value - 1);
    switch (x.dtype()) {
      case DType::bf16: return error < 0x1p-8;
      case DType::f16: return error < 0x1p-11;
      case DType::f32: return error < 1e-6;
      default: return error < 1e-14;
    }
  });
}

std::optional<Match> Pattern::match(Value x) const {
  Match found;
  const Goal goal{this, x};
  return is_floating(x.dtype()) && solve(&goal, found) ? std::optional(found) : std::nullopt;
}

bool Pattern::solve(const Goal* goal, Match& match) {
  if (goal == nullptr) return true;
  const Part& part = *goal->pattern->part_;
  const Value x = goal->value;
  const auto children_match = [&](const Value* values) {
    std::array<Goal, 3> goals;
    const Goal* next = goal->next;
    for (size_t i = part.children.size(); i-- > 0;) next = &(goals.at(i) = {&part.children[i], values[i], next});
    return solve(next, match);
  };
  switch (part.kind) {
    case Part::Kind::test: return part.test(x) && children_match(x.node().inputs.data());
    case Part::Kind::call: {
      auto [fn, args] = call_of(x);
      if (fn != part.fn) return false;
      if (children_match(args.data())) return true;
      std::swap(args[0], args[1]);
      return (fn == Fn::add || fn == Fn::mul || fn == Fn::max) && children_match(args.data());
    }
    case Part::Kind::either:
      for (const Pattern& choice : part.children) {
        const Goal chosen{&choice, x, goal->next};
        if (solve(&chosen, match)) return true;
      }
      return false;
    case Part::Kind::slot: break;
  }
  const Value before = std::exchange(match.at(part.slot), x);
  if ((!before || before == x) && children_match(&x)) return true;
  match[part.slot] = before;
  return false;
}

}  // namespace kiln::rules
