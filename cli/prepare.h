#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "commands.h"

namespace kiln::cli {

enum class MissingInputs : uint8_t { refused, random };

/// Loads the plan, or builds the model for the sizes of the given inputs, and sets every input.
std::unique_ptr<runtime::Context> prepare_context(const Options& options, MissingInputs missing, const Log& log);

/// Fails if the options ask of a plan what only a build can do.
void refuse_build_flags(const Options& options);

/// Fails before the work rather than after it if the file cannot be written, or is the one being read.
void check_destination(const std::string& path, const Options& options);

}  // namespace kiln::cli
