// Paths are UTF-8 strings throughout.
#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "core/tensor.h"

namespace kiln {

/// Maps a whole file for reading. The failure names the file.
Blob map_file(const std::string& path);

/// Lets the system take back the pages of a mapped file. They are read again if they are used again.
/// Bytes that are not part of a mapped file are left alone.
void release_pages(const Blob& bytes);

/// Writes a temporary file, so that an existing one stays as it was until `commit`.
/// Except on Windows, symbolic links to it and its mode are kept.
class FileWriter {
 public:
  explicit FileWriter(std::string path);
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  ~FileWriter();

  void write(std::string_view bytes);
  void commit();

 private:
  std::string path_;
  std::string target_;     ///< The path with its links followed.
  std::string temporary_;  ///< Empty for a device or a pipe, which is written in place.
  bool unnamed_ = false;   ///< The file gets its temporary name only in `commit`.
  std::FILE* file_ = nullptr;
};

inline void write_whole_file(const std::string& path, std::string_view bytes) {
  FileWriter file(path);
  file.write(bytes);
  file.commit();
}

/// As fopen. Null if it fails, with the cause in errno.
std::FILE* open_file(const std::string& path, const char* mode);
/// For reading and writing. It is gone once it is closed. Null if it cannot be made.
std::FILE* open_temporary_file();

/// Kiln's folder in the user's cache; empty if the user has none. It may not exist yet.
std::string cache_folder();

}  // namespace kiln
