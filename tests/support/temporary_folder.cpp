#include "support/temporary_folder.h"

#include <cstdlib>
#include <filesystem>

#include "core/error.h"
#include "core/files.h"

namespace kiln::testing {

namespace fs = std::filesystem;

TemporaryFolder::TemporaryFolder() : root_(fs::canonical(fs::temp_directory_path()) / "kiln [test] XXXXXX") {
  ensure(mkdtemp(root_.data()) != nullptr, "there is no temporary folder");
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

void TemporaryFolder::add(const std::string& name, std::string_view content) const {
  fs::create_directories(fs::path(path(name)).parent_path());
  FileWriter file(path(name));
  file.write(content);
  file.commit();
}

void TemporaryFolder::link(const std::string& name, const std::string& target) const {
  fs::create_symlink(path(target), path(name));
}

}  // namespace kiln::testing
