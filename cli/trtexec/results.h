// Results in the lines and files that scripts expect of trtexec.
#pragma once

#include <string>
#include <vector>

#include "../json.h"
#include "flags.h"
#include "queries.h"

namespace kiln::cli::trtexec {

/// A line of standard output, after the time and "[I]".
void inform(std::string_view line);

void print_summary(const std::vector<Query>& queries, const Flags& flags);
void print_tensors(runtime::Context& context);

Json times_json(const std::vector<Query>& queries);
Json tensors_json(runtime::Context& context);
Json profile_json(const std::vector<runtime::LayerProfile>& layers);

}  // namespace kiln::cli::trtexec
