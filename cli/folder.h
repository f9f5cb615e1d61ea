// Folders of images, to read and to draw into.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace kiln::cli {

using FileFilter = std::function<bool(const std::string& path)>;

bool is_picture_file(const std::string& path);

/// Those in it and in its folders, in the order of their paths. Hidden names and the folder `left_out` are passed over.
std::vector<std::string> files_in(const std::string& folder, const FileFilter& wanted,
                                  const std::string& left_out = "");
/// Fails if there are none.
std::vector<std::string> pictures_in(const std::string& folder, const std::string& left_out);

/// Makes the folders, and gives for each file its path in `destination`: as it lies within `source`, or under its name
/// if that is empty. Fails if one would replace any of the files, or another.
std::map<std::string, std::string> paths_in(const std::string& destination, const std::vector<std::string>& files,
                                            const std::string& source);

}  // namespace kiln::cli
