// What the tuner has found out, kept between builds.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/log.h"

namespace kiln {

/// A file of lines that each carry their own checksum and are appended in one write. So builds that run at once keep
/// each other's entries, and damage costs only the lines that it hits. Trouble with the file is never more than a
/// warning.
class TimingCache {
 public:
  /// Unset for the one in the user's cache folder; empty for none.
  TimingCache(const std::optional<std::string>& path, Log log);

  std::optional<std::string> find(const std::string& key) const;
  /// `value` is one line.
  void store(const std::string& key, const std::string& value);

 private:
  std::string path_;  ///< Empty if nothing is to be written.
  Log log_;
  std::map<std::string, std::string> entries_;  ///< By the digest of the key.
};

}  // namespace kiln
