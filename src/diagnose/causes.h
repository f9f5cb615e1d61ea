// From measurements to causes. Each function gives nothing if it finds none of its kind.
#pragma once

#include <optional>
#include <vector>

#include "diagnose/truth.h"

namespace kiln::diagnose {

/// The model as it was imported, and what the reference made of it.
struct Evidence {
  const Graph& graph;
  const Tensors& inputs;  ///< In the model's order of axes.
  const Truth& truth;
  double tolerance = 0;
};

/// For a layer whose verdict is a cause.
Suspicion explain_layer(const Reading& reading, const Evidence& evidence);

/// Halves the number of rewrites until it has the one after which the reference itself gives another result.
std::optional<Suspicion> find_wrong_rewrite(const Evidence& evidence, const Rules& further_rules, const Log& log);

/// Why the expected tensors differ from the reference's.
std::optional<Suspicion> explain_expected(const Tensors& expected, const Evidence& evidence, const Log& log);

/// If the reference's own outputs hold a NaN or an infinity.
std::optional<Suspicion> find_not_finite(const Evidence& evidence);

}  // namespace kiln::diagnose
