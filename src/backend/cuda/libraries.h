// Finding and opening NVIDIA's libraries.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/shared_library.h"

namespace kiln::cuda {

enum class Component : uint8_t { nvrtc, cublaslt, cudnn };

/// "NVRTC", "cuBLASLt", "cuDNN".
std::string_view name_of(Component component);

/// One copy of a library, as far as its files tell. Nothing has been loaded.
struct Copy {
  std::string path;
  std::string source;  ///< What led to its folder: "KILN_CUDA_PATH", "pip".
  int major = 0;       ///< Its own.
  int cuda_major = 0;  ///< Of the CUDA that it was built for; 0 if that is not known.

  std::string folder() const { return path.substr(0, path.rfind('/')); }  ///< Kiln joined them with a slash.
};

/// Every copy, in order of preference.
std::vector<Copy> find_copies(Component component);

/// Why the copy cannot be used with a driver of that version (0 for none, which rules nothing out); empty if it can.
std::string objection_to(Component component, const Copy& copy, int driver_version);

/// The copies that suit the installed driver.
std::vector<Copy> usable_copies(Component component);

/// Offers the copies that suit the driver to `open`, until it does not fail. If none is left, fails with what is wrong
/// with each and what to install.
void open_first(Component component, const std::function<void(const Copy&)>& open);

/// NVRTC's built-in headers, which it opens by their bare name. Unset if they are not beside it.
std::optional<std::string> nvrtc_builtins(const Copy& copy);

/// The part of cuDNN that tells its versions.
std::string cudnn_graph_library(const Copy& copy);

/// A path at which the loader takes the library for another one. Unset if the system has no way to that.
std::optional<std::string> second_path_to(const std::string& library);

/// What to open for the driver: a file in KILN_CUDA_PATH, or else its name, for the system's loader.
std::string driver_path();

}  // namespace kiln::cuda
