#include "driver/installation.h"

#include <cstdlib>
#include <filesystem>

#include "core/error.h"
#include "core/files.h"

namespace kiln::testing {

namespace fs = std::filesystem;

Installation::Installation() : root_(fs::canonical(fs::temp_directory_path()) / "kiln [test] XXXXXX") {
  ensure(mkdtemp(root_.data()) != nullptr, "there is no temporary folder");
}

Installation::~Installation() {
  for (const auto& [variable, value] : saved_) {
    value ? setenv(variable.c_str(), value->c_str(), 1) : unsetenv(variable.c_str());
  }
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

void Installation::add(const std::string& name) const {
  fs::create_directories(fs::path(path(name)).parent_path());
  FileWriter(path(name)).commit();
}

void Installation::link(const std::string& name, const std::string& target) const {
  fs::create_symlink(path(target), path(name));
}

void Installation::set(const std::string& variable, const std::string& value) {
  const char* old = std::getenv(variable.c_str());
  saved_.emplace(variable, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
  setenv(variable.c_str(), value.c_str(), 1);
}

std::string mock_driver_folder() { return fs::read_symlink("/proc/self/exe").parent_path() / "mock"; }

}  // namespace kiln::testing
