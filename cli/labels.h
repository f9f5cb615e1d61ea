// Naming a classifier's answers.
#pragma once

#include <string>
#include <vector>

#include "core/tensor.h"

namespace kiln::cli {

/// One label a line, in UTF-8 or, after a byte-order mark, UTF-16. Line ends may be of any system.
std::vector<std::string> read_labels(const std::string& path);

struct RankedClass {
  int64_t index = 0;
  double probability = 0;
};

/// Whether a tensor of this type is [classes] or [N, classes], further axes of size 1 aside.
bool holds_scores(const Type& type, size_t classes);

/// The likeliest classes of each sample. Scores that are not probabilities already go through a softmax.
std::vector<std::vector<RankedClass>> top_classes(const Tensor& scores, size_t classes, size_t count);

}  // namespace kiln::cli
