#include "import/proofs.h"

#include <algorithm>

namespace kiln {
namespace {

bool share_a_factor(const Dim& a, const Dim& b) {
  for (const Dim::Term& ours : a.terms()) {
    for (const Dim::Term& theirs : b.terms()) {
      if (ours.factors[0]->text == theirs.factors[0]->text) return true;
    }
  }
  return false;
}

}  // namespace

std::span<const Check> recent_checks(const Graph& graph) {
  constexpr size_t most_recalled = 256;
  return std::span(graph.checks).last(std::min(graph.checks.size(), most_recalled));
}

bool known_at_most(const Graph& graph, const Dim& a, const Dim& b) {
  // The intervals come first: a difference with an end of int64_t, as slices use, would overflow.
  if (a.bounds().greatest <= b.bounds().least && b.bounds().least != INT64_MIN) return true;
  if (a.bounds().least > b.bounds().greatest) return false;
  const auto extreme = [](const Dim& dim) { return dim.constant_term() / (INT64_MAX / 4) != 0; };
  if (extreme(a) || extreme(b)) return false;
  const Dim slack = b - a;
  return provably_at_most(0, slack) || std::ranges::any_of(recent_checks(graph), [&](const Check& check) {
           if (!share_a_factor(slack, check.left) && !share_a_factor(slack, check.right)) return false;
           return provably_at_most(check.right - check.left, slack);
         });
}

Dim known_min(const Graph& graph, const Dim& a, const Dim& b) {
  if (known_at_most(graph, a, b)) return a;
  return known_at_most(graph, b, a) ? b : min(a, b);
}

Dim known_max(const Graph& graph, const Dim& a, const Dim& b) {
  if (known_at_most(graph, a, b)) return b;
  return known_at_most(graph, b, a) ? a : max(a, b);
}

Dim whether_at_most(const Graph& graph, const Dim& a, const Dim& b) {
  if (known_at_most(graph, a, b)) return 1;
  return known_at_most(graph, b + 1, a) ? 0 : min(max(b - a + 1, 0), 1);
}

}  // namespace kiln
