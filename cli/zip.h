// The part of the zip format that NumPy uses. Debian 12's minizip misreads members of 2 GiB and more.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/files.h"

namespace kiln::cli {

struct ZipMember {
  std::string name;
  Blob bytes;
};

/// Members may be stored, in which case they share the archive's bytes, or deflated. Checksums are compared.
std::vector<ZipMember> read_zip(const Blob& archive);

/// Stores members with 64-bit sizes and no date, so that equal contents give equal files.
class ZipWriter {
 public:
  explicit ZipWriter(const std::string& path) : file_(path) {}
  void add(const std::string& name, const std::vector<std::string_view>& pieces);
  void commit();

 private:
  FileWriter file_;
  std::string directory_;
  uint64_t members_ = 0, offset_ = 0;
};

}  // namespace kiln::cli
