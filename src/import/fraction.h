// Arithmetic on numbers that follow from the input shapes.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace kiln {

/// The denominator is positive. It is 1 for an integer, and for a boolean, which is 0 or 1.
struct Fraction {
  Dim numerator;
  Dim denominator = 1;

  static Fraction in_lowest_terms(const Dim& numerator, const Dim& denominator);
  /// The simplest one that rounds to the element, so 7/10 for 0.7f. None for the infinite and the extreme.
  static std::optional<Fraction> of_element(const Tensor& tensor, int64_t index);
};

/// Of whole numbers, their values.
Shape numerators_of(const std::vector<Fraction>& elements);

/// Those that proofs look at, so that their cost does not grow with the graph.
std::span<const Check> recent_checks(const Graph& graph);

/// Whether a <= b follows from the symbols' bounds, or from a check that the graph makes anyway.
bool known_at_most(const Graph& graph, const Dim& a, const Dim& b);
Dim known_min(const Graph& graph, const Dim& a, const Dim& b);
Dim known_max(const Graph& graph, const Dim& a, const Dim& b);
/// 1 where a <= b, and 0 elsewhere.
Dim whether_at_most(const Graph& graph, const Dim& a, const Dim& b);

/// Floats count as exact. None if a step has no such form, as a square root has not.
std::optional<Fraction> evaluate(const Graph& graph, const Expr& expr, const std::vector<Fraction>& inputs);

}  // namespace kiln
