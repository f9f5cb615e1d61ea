// The files in which TensorFlow keeps the values of variables.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "import/tensorflow/proto.h"

namespace kiln::tensorflow {

/// Whether the bytes end as a checkpoint's index does, or a whole checkpoint of the first version.
bool is_checkpoint_table(std::string_view bytes);

/// The prefix of a checkpoint's files, given that, one of the files, the file "checkpoint" or the folder. Empty if the
/// path leads to no checkpoint.
std::string checkpoint_prefix(const std::string& path);

/// Either a tensor bundle, which is an index and shards of data, or the single table of the first version.
class Checkpoint {
 public:
  using Opener = std::function<Blob(const std::string& path)>;
  Checkpoint(std::string prefix, Opener open);

  const std::string& prefix() const { return prefix_; }
  bool contains(const std::string& key) const { return entries_.contains(key); }
  std::vector<std::string> keys() const;
  /// Tests its checksum. It shares the file's bytes, unless it was saved in parts.
  Tensor load(const std::string& key);

 private:
  struct Entry;
  static Entry read_entry(std::string_view bytes, bool bundled);
  Tensor bundled_part(const Entry& entry);
  Tensor listed_part(const Entry& whole, const Ints& shape, std::string_view bytes) const;
  Tensor assembled(const std::string& key);

  std::string prefix_;
  Opener open_;
  bool bundled_ = true;
  Blob table_;
  int64_t shard_count_ = 0;
  std::map<int64_t, Blob> shards_;
  std::map<std::string, std::string_view> entries_;
};

}  // namespace kiln::tensorflow
