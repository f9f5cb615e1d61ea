#pragma once

#include <optional>
#include <string>

namespace kiln::cli {

/// From UTF-8, or if `wide` from UTF-16 after its byte-order mark. Unset if the bytes are not valid.
std::optional<std::string> as_utf8(std::string bytes, bool wide);

}  // namespace kiln::cli
