#pragma once

#include <map>
#include <optional>
#include <string>

namespace kiln::testing {

/// A temporary folder of made-up files, and changes to the environment. Both are undone at the end.
class Installation {
 public:
  Installation();
  Installation(const Installation&) = delete;
  Installation& operator=(const Installation&) = delete;
  ~Installation();

  std::string path(const std::string& name) const { return root_ + "/" + name; }
  /// An empty file, and the folders above it.
  void add(const std::string& name) const;
  void link(const std::string& name, const std::string& target) const;
  void set(const std::string& variable, const std::string& value);

 private:
  std::string root_;
  std::map<std::string, std::optional<std::string>> saved_;
};

/// The folder of the stand-in for the driver.
std::string mock_driver_folder();

}  // namespace kiln::testing
