#pragma once

#include <string>
#include <string_view>

namespace kiln::testing {

/// Removed at the end with all that it holds. Its name has spaces and brackets, as a user's may.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& root() const { return root_; }
  std::string path(const std::string& name) const { return root_ + "/" + name; }
  /// A file, and the folders above it.
  void add(const std::string& name, std::string_view content = "") const;
  void link(const std::string& name, const std::string& target) const;

 private:
  std::string root_;
};

}  // namespace kiln::testing
