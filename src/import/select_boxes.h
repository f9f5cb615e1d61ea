#pragma once

#include <vector>

#include "import/import.h"

namespace kiln {

/// Thresholds `detections` [N, boxes, 5 + classes], whose rows are centre, size, objectness and class scores, and
/// suppresses overlaps within each class. With K for `max_detections`, and the best score first, it gives "boxes"
/// [N, K, 4], "scores" [N, K], "classes" [N, K] and "count" [N]. Rows past the count hold 0, and the class -1.
std::vector<Output> select_boxes(Value detections, const BoxSelection& how);

}  // namespace kiln
