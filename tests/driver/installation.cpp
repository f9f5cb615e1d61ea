#include "driver/installation.h"

#include <cstdlib>
#include <filesystem>

namespace kiln::testing {

Installation::~Installation() {
  for (const auto& [variable, value] : saved_) {
    value ? setenv(variable.c_str(), value->c_str(), 1) : unsetenv(variable.c_str());
  }
}

void Installation::set(const std::string& variable, const std::string& value) {
  const char* old = std::getenv(variable.c_str());
  saved_.emplace(variable, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
  setenv(variable.c_str(), value.c_str(), 1);
}

std::string mock_driver_folder() { return std::filesystem::read_symlink("/proc/self/exe").parent_path() / "mock"; }

}  // namespace kiln::testing
