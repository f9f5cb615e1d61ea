// A diff as JSON, and as text.
#pragma once

#include <string>
#include <vector>

#include "commands.h"
#include "diagnose/diff.h"
#include "json.h"

namespace kiln::cli {

Json diff_json(const diagnose::Diff& diff, const Options& options, const std::vector<std::string>& made_up,
               bool reduced);
void print_diff(const diagnose::Diff& diff, const Options& options, const std::vector<std::string>& made_up);

}  // namespace kiln::cli
