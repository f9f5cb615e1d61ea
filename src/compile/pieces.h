// Where a graph is cut because something other than Kiln's own kernels runs a part of it, and what that costs.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "core/log.h"
#include "plan/plan.h"

namespace kiln {

struct Piece {
  static constexpr std::string_view own = "kiln";
  static constexpr std::string_view host = "cpu";

  std::string runner;  ///< `own`, a provider's name, or `host` for plugins that a GPU cannot run.
  Origin origin;
  // The rest only if it is not Kiln's own.
  std::vector<std::string> reasons;
  size_t bytes_in = 0, bytes_out = 0;  ///< In each call, at the usual sizes.
  bool in_body = false;                ///< A branch or a loop of the piece before it calls it.

  /// One line, without its number.
  std::string text(bool on_gpu) const;
};

/// Whether the plan was built for one.
bool is_for_gpu(const PlanData& plan);
/// In the order of a run.
std::vector<Piece> pieces_of(const PlanData& plan);
/// Warns of the cuts, if there are any, or fails if they are not `allowed`. `name` is the model's.
void report_pieces(const PlanData& plan, bool allowed, const std::string& name, const Log& log);

}  // namespace kiln
