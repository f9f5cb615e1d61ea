// Arithmetic on numbers that follow from the input shapes.
#pragma once

#include <optional>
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

/// Floats count as exact. None if a step has no such form, as a square root has not.
std::optional<Fraction> evaluate(const Graph& graph, const Expr& expr, const std::vector<Fraction>& inputs);

}  // namespace kiln
