// Patterns over split Maps, written as arithmetic. Sums and products match in either order.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace kiln::rules {

/// The value that each slot of a pattern stands for. A slot of an alternative that was not taken is empty.
using Match = std::array<Value, 7>;

class Pattern {
 public:
  Pattern(double exactly);  // NOLINT(google-explicit-constructor): numbers are patterns.
  Pattern(Fn fn, std::vector<Pattern> args);
  /// A value that passes `test`, and whose first inputs match `inputs`.
  explicit Pattern(std::function<bool(Value)> test, std::vector<Pattern> inputs = {});

  static Pattern any(size_t slot);
  /// A number that a model could have written for `value`, given its type.
  static Pattern about(double value);
  /// Also fills `slot`, or must equal what is there.
  Pattern in(size_t slot) const;

  std::optional<Match> match(Value x) const;

  friend Pattern operator|(const Pattern& a, const Pattern& b);
  friend Pattern operator+(const Pattern& a, const Pattern& b) { return {Fn::add, {a, b}}; }
  friend Pattern operator-(const Pattern& a, const Pattern& b) { return {Fn::sub, {a, b}}; }
  friend Pattern operator*(const Pattern& a, const Pattern& b) { return {Fn::mul, {a, b}}; }
  friend Pattern operator/(const Pattern& a, const Pattern& b) { return {Fn::div, {a, b}}; }

 private:
  struct Part;
  struct Goal;
  explicit Pattern(Part part);
  static bool solve(const Goal* goal, Match& match);

  std::shared_ptr<const Part> part_;
};

}  // namespace kiln::rules
