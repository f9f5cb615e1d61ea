// The files that a command writes, which must never be those that it reads.
#pragma once

#include <string>
#include <string_view>

#include "commands.h"

namespace kiln::cli {

/// Fails before the work rather than after it if the file cannot be written, or is one being read.
void check_destination(const std::string& path, const Options& options);

/// A model or a plan. Importing it fails if its weights turn out to lie in `destination`.
ModelSource open_source(const std::string& path, const std::string& destination);

}  // namespace kiln::cli
