// Kiln's paths are UTF-8 strings. On Windows the system's are not.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace kiln {

#ifdef _WIN32
inline constexpr std::string_view path_separators = "/\\";
#else
inline constexpr std::string_view path_separators = "/";
#endif

std::filesystem::path native_path(std::string_view text);
std::string path_text(const std::filesystem::path& path);

/// These follow links. What cannot be looked at is `not_found` or `none`.
std::filesystem::file_type type_of_file(const std::string& path);
bool path_exists(const std::string& path);
inline bool is_plain_file(const std::string& path) { return type_of_file(path) == std::filesystem::file_type::regular; }
inline bool is_folder(const std::string& path) { return type_of_file(path) == std::filesystem::file_type::directory; }
inline bool is_pipe(const std::string& path) { return type_of_file(path) == std::filesystem::file_type::fifo; }
bool same_file(const std::string& a, const std::string& b);

/// All before the file's own name, the last separator included. It may be empty.
inline std::string folder_prefix(const std::string& path) {
  return path.substr(0, path.find_last_of(path_separators) + 1);
}

}  // namespace kiln
