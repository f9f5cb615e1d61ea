#include "folder.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/paths.h"
#include "picture.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

void collect_files(const fs::path& folder, const fs::path& left_out, const FileFilter& wanted,
                   std::vector<std::string>& files) {
  std::error_code error, ignored;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path_text(path.filename()).starts_with('.')) continue;
    if (!entry->is_directory(ignored)) {
      if (std::string name = path_text(path); wanted(name)) files.push_back(std::move(name));
    } else if (!entry->is_symlink(ignored) && !fs::equivalent(path, left_out, ignored)) {  // A link may make a loop.
      collect_files(path, left_out, wanted, files);
    }
  }
  if (error) fail("{}: cannot list it: {}; check the folder's permissions", path_text(folder), error.message());
}

}  // namespace

bool is_picture_file(const std::string& path) {
  return named_as_a_picture(path) || (is_plain_file(path) && starts_as_a_picture(path));
}

std::vector<std::string> files_in(const std::string& folder, const FileFilter& wanted, const std::string& left_out) {
  std::vector<std::string> files;
  collect_files(native_path(folder), native_path(left_out), wanted, files);
  std::ranges::sort(files);
  return files;
}

std::vector<std::string> pictures_in(const std::string& folder, const std::string& left_out) {
  std::vector<std::string> files = files_in(folder, is_picture_file, left_out);
  if (files.empty()) fail("{}: is a folder without JPEG, PNG or BMP files; give one that has some, or a file", folder);
  return files;
}

std::map<std::string, std::string> paths_in(const std::string& destination, const std::vector<std::string>& files,
                                            const std::string& source) {
  std::error_code error;
  std::set<std::string> originals, taken;
  for (const std::string& file : files) originals.insert(path_text(fs::weakly_canonical(native_path(file), error)));
  std::map<std::string, std::string> paths;
  for (const std::string& file : files) {
    const fs::path original = native_path(file);
    const fs::path path = native_path(destination) /
                          (source.empty() ? original.filename() : original.lexically_relative(native_path(source)));
    if (!paths.emplace(file, path_text(path)).second) continue;
    fs::create_directories(path.parent_path(), error);
    if (error)
      fail("{}: cannot make this folder: {}; draw into another", path_text(path.parent_path()), error.message());
    const std::string real = path_text(fs::weakly_canonical(path, error));
    if (!error && originals.contains(real)) fail("{}: is an image being read; draw into another folder", paths[file]);
    if (!taken.insert(paths[file]).second) fail("{}: two images would be drawn there; rename one", paths[file]);
  }
  return paths;
}

}  // namespace kiln::cli
