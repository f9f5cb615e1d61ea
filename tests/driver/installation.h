#pragma once

#include <map>
#include <optional>
#include <string>

#include "support/temporary_folder.h"

namespace kiln::testing {

/// A temporary folder of made-up files, and changes to the environment. Both are undone at the end.
class Installation : public TemporaryFolder {
 public:
  Installation() = default;
  Installation(const Installation&) = delete;
  Installation& operator=(const Installation&) = delete;
  ~Installation();

  void set(const std::string& variable, const std::string& value);

 private:
  std::map<std::string, std::optional<std::string>> saved_;
};

/// The folder of the stand-in for the driver.
std::string mock_driver_folder();

}  // namespace kiln::testing
