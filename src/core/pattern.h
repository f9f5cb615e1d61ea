#pragma once

#include <string_view>

namespace kiln {

/// A * in the pattern stands for any text.
bool matches_pattern(std::string_view pattern, std::string_view name);

}  // namespace kiln
