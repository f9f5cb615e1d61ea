// The file around a plan's metadata and data: its header, alignment and checksums.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "core/tensor.h"

namespace kiln {

/// Lays out the data part. Equal bytes are stored once.
class Sections {
 public:
  /// Where the bytes will lie.
  uint64_t place(const Blob& bytes);
  void write_file(std::string_view metadata, const std::function<void(std::string_view)>& write) const;

 private:
  struct BySizeFirst {
    bool operator()(std::string_view a, std::string_view b) const {
      return a.size() != b.size() ? a.size() < b.size() : a.data() != b.data() && a < b;
    }
  };

  std::vector<Blob> blobs_;
  std::map<std::string_view, uint64_t, BySizeFirst> offsets_;
  uint64_t size_ = 0;
};

struct PlanParts {
  Blob metadata, data;
};

/// Fails unless the file is a whole, unchanged plan of a known format.
PlanParts open_container(const Blob& file);

[[noreturn]] void fail_damaged(std::string_view what);
[[noreturn]] void fail_newer(std::string_view what);

}  // namespace kiln
