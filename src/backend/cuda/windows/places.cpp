#include "backend/cuda/places.h"

#include <windows.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/paths.h"
#include "core/pattern.h"
#include "core/process.h"

namespace kiln::cuda {
namespace {

/// What matches `pattern` inside `folder`, last name first, which tends to put newer versions first.
Paths matches(const std::string& folder, std::string_view pattern) {
  Paths paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(native_path(folder), error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = path_text(entry->path().filename());
    if (matches_pattern(pattern, name)) paths.push_back(strf("{}/{}", folder, name));
  }
  std::ranges::sort(paths, std::greater{});
  return paths;
}

/// Null stands for the program.
std::string folder_of_module(HMODULE module) {
  std::wstring name(32768, 0);
  name.resize(GetModuleFileNameW(module, name.data(), static_cast<DWORD>(name.size())));
  return path_text(std::filesystem::path(name).parent_path());
}

HMODULE own_module() {
  HMODULE module = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                     reinterpret_cast<const wchar_t*>(&list_separator), &module);
  return module;
}

/// CUDA 13 has moved its libraries one folder down.
Paths library_folders(const Paths& roots) {
  Paths folders;
  for (const std::string& root : roots) {
    if (!root.empty()) folders.insert(folders.end(), {root + "/bin/x64", root + "/bin/x86_64", root + "/bin"});
  }
  return folders;
}

}  // namespace

const char* const driver_file = "nvcuda.dll";
const char list_separator = ';';

std::vector<Folders> usual_folders(Component component) {
  Paths path = split_list(environment("PATH"), list_separator);
  for (std::string& folder : path) std::erase(folder, '"');
  std::vector<Folders> folders{{{folder_of_module(nullptr)}, "the program's folder"}, {path, "PATH"}};
  // cuDNN opens its parts by their bare names, so it works only where the system looks.
  if (component == Component::cudnn) return folders;
  folders.insert(folders.begin(), {{folder_of_module(own_module())}, "Kiln's folder"});
  folders.push_back({library_folders({environment("CUDA_PATH")}), "CUDA_PATH"});
  const std::string conda = environment("CONDA_PREFIX");
  // Without a prefix this would be a folder at the drive's root, where any user may make one.
  if (!conda.empty()) folders.push_back({library_folders({conda + "/Library"}), "conda"});
  Paths prefixes{environment("VIRTUAL_ENV"), conda};
  const auto python =
      std::ranges::find_if(path, [](const std::string& each) { return path_exists(each + "/python.exe"); });
  if (python != path.end()) prefixes.push_back(*python);
  std::erase(prefixes, "");
  for (const std::string& prefix : prefixes)
    folders.push_back({library_folders(matches(prefix + "/Lib/site-packages/nvidia", "cu*")), "pip"});
  return folders;
}

std::vector<Copy> copies_in(const std::string& folder, Component component) {
  constexpr std::array<std::string_view, 3> patterns{"nvrtc64_*_0.dll", "cublasLt64_*.dll", "cudnn64_*.dll"};
  std::vector<Copy> copies;
  for (const std::string& path : matches(folder, patterns.at(static_cast<size_t>(component)))) {
    const int number = leading_number(path.substr(path.rfind("64_") + 3));
    const int major = component == Component::nvrtc ? number / 10 : number;
    copies.push_back({path, "", major, component == Component::cudnn ? 0 : major});
  }
  return copies;
}

std::optional<std::string> nvrtc_builtins(const Copy& copy) {
  const Paths found = matches(copy.folder(), strf("nvrtc-builtins64_{}*.dll", copy.major));
  return found.empty() ? std::nullopt : std::optional(found.front());
}

std::string cudnn_graph_library(const Copy& copy) { return strf("{}/cudnn_graph64_{}.dll", copy.folder(), copy.major); }

std::optional<std::string> second_path_to(const std::string& /*library*/) { return std::nullopt; }

}  // namespace kiln::cuda
