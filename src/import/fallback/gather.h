#pragma once

#include "import/fallback/piece_writer.h"

namespace kiln {

/// Makes `to` the same graph with one Plugin node for all the errands of each turn (see `turns.h`), and so its bodies.
void gather_pieces(const Graph& graph, const Errands& errands, const Dialect& dialect, Graph& to);

}  // namespace kiln
