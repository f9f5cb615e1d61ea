#pragma once

#include <vector>

#include "../prepare.h"
#include "flags.h"

namespace kiln::cli::trtexec {

/// Inputs in, one run, and outputs out.
struct Query {
  double start_ms = 0, end_ms = 0;  ///< By the host's clock, since the warm-up began.
  double in_ms = 0, compute_ms = 0, out_ms = 0;

  double latency_ms() const { return in_ms + compute_ms + out_ms; }
};

/// Those after the warm-up, of all streams, in the order of their starts. There is at least one.
std::vector<Query> run_queries(const Prepared& ready, const Pace& pace);

}  // namespace kiln::cli::trtexec
