// Where a system keeps NVIDIA's libraries, and under which names. See posix/ and windows/.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "backend/cuda/libraries.h"

namespace kiln::cuda {

using Paths = std::vector<std::string>;

struct Folders {
  Paths paths;
  std::string_view source;  ///< As in `Copy`.
};

extern const char* const driver_file;
/// Between the folders in a variable such as PATH.
extern const char list_separator;

/// In order of preference.
std::vector<Folders> usual_folders(Component component);
/// Their sources are left empty.
std::vector<Copy> copies_in(const std::string& folder, Component component);

/// Without the empty items.
Paths split_list(std::string_view list, char separator);
/// 0 if the text starts with none.
int leading_number(std::string_view text);

}  // namespace kiln::cuda
