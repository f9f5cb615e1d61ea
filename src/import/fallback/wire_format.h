// Writes protobuf's binary form. A message is its fields, one after the other.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace kiln::protobuf {

std::string bytes_field(uint32_t number, std::string_view bytes);
std::string integer_field(uint32_t number, int64_t value);

/// `change` sees each field that holds bytes, and gives the fields to put in its place, or none to keep it.
std::string rewritten(std::string_view message,
                      const std::function<std::optional<std::string>(uint32_t number, std::string_view bytes)>& change);

}  // namespace kiln::protobuf
