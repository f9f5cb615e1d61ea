// Formatting. Only text.cpp sees the whole of fmt, which keeps every other file quick to compile.
#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <string>
#include <string_view>

namespace kiln {

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string strf(fmt::format_string<Args...> pattern, Args&&... arguments) {
  return format_packed(pattern, fmt::make_format_args(arguments...));
}

template <class Range, class Describe>
std::string join(const Range& items, std::string_view separator, Describe describe) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += describe(item);
    first = false;
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) { return strf("{}", item); });
}

/// As people read it: "12 B", "3.4 MiB".
std::string describe_bytes(size_t bytes);

/// 32 hexadecimal digits that identify the bytes.
std::string digest(std::string_view bytes);

}  // namespace kiln
