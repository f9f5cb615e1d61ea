#include "core/paths.h"

#include "core/error.h"

namespace kiln {

std::filesystem::path native_path(std::string_view text) {
  try {
    return std::u8string(text.begin(), text.end());
  } catch (const std::filesystem::filesystem_error&) {
    fail("a path is not valid UTF-8; convert it from the program's code page");
  }
}

std::string path_text(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

std::filesystem::file_type type_of_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::status(native_path(path), ignored).type();
}

bool path_exists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(native_path(path), ignored);
}

bool same_file(const std::string& a, const std::string& b) {
  std::error_code ignored;
  return std::filesystem::equivalent(native_path(a), native_path(b), ignored);
}

}  // namespace kiln
