// What every system's files say when they fail.
#pragma once

#include <string>
#include <string_view>

namespace kiln {

/// `code` is an errno.
[[noreturn]] void fail_file(const std::string& path, std::string_view action, int code);
[[noreturn]] void fail_no_file(const std::string& path, bool is_folder);

}  // namespace kiln
