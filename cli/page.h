// --html: a page that holds a command's JSON, and the scripts in page/ that draw it.
#pragma once

#include <string_view>

#include "commands.h"
#include "json.h"

namespace kiln::cli {

/// The build makes it of the files in page/.
const char* blank_page();

/// Does nothing unless the options ask for a page.
void write_page(const Options& options, std::string_view command, const Json& report);

}  // namespace kiln::cli
