// The parts of `inspect` that tell what a build has decided.
#pragma once

#include "compile/pieces.h"
#include "report.h"

namespace kiln::cli {

/// Its options, what it keeps in FP32, its pieces and its layers.
void report_plan(Report& report, const PlanData& plan);
/// It loads the weights and lays out a run, but allocates no activations.
void report_memory(Report& report, PlanData plan, const Options& options, const Log& log);

Json pieces_json(const std::vector<Piece>& pieces);

}  // namespace kiln::cli
