#include "backend/cuda/places.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "core/error.h"
#include "core/files.h"
#include "core/process.h"

namespace kiln::cuda {
namespace {

std::string_view file_prefix(Component component) {
  constexpr std::array<std::string_view, 3> prefixes{"libnvrtc.so.", "libcublasLt.so.", "libcudnn.so."};
  return prefixes.at(static_cast<size_t>(component));
}

/// Empty if there is no such file.
std::string resolved(const std::string& path) {
  const std::unique_ptr<char, decltype(&std::free)> real(realpath(path.c_str(), nullptr), &std::free);
  return real ? real.get() : "";
}

std::string parent(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "" : path.substr(0, slash);
}

/// What matches `pattern` inside `folder`, last name first, which tends to put newer versions first.
Paths matches(std::string_view folder, std::string_view pattern) {
  if (folder.empty()) return {};
  std::string whole;
  for (const char letter : folder) {
    if (std::string_view("*?[{}\\").find(letter) != std::string_view::npos) whole += '\\';
    whole += letter;
  }
  whole += strf("/{}", pattern);
  glob_t found{};
  Paths paths;
  if (glob(whole.c_str(), GLOB_BRACE, nullptr, &found) == 0)
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  std::ranges::sort(paths, std::greater{});
  return paths;
}

/// Empty if it cannot be read.
Blob contents(const std::string& path) {
  try {
    return map_file(path);
  } catch (const Failure&) {
    return {};
  }
}

/// A second copy of cuDNN would mix its parts with those of one that PyTorch, say, has loaded.
Paths folders_in_use(Component component) {
  Paths loaded;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* paths) {
        static_cast<Paths*>(paths)->emplace_back(info->dlpi_name);
        return 0;
      },
      &loaded);
  Paths folders;
  for (const std::string& path : loaded) {
    if (path.find(file_prefix(component)) != std::string::npos) folders.push_back(parent(path));
  }
  return folders;
}

Paths loader_folders() {
  Paths folders = split_list(environment("LD_LIBRARY_PATH"), ':');
  for (const std::string& list : matches("/etc", "{ld.so.conf,ld.so.conf.d/*.conf}")) {
    for (const std::string& line : split_list(contents(list).view(), '\n')) {
      if (line.starts_with('/')) folders.push_back(line);
    }
  }
  folders.insert(folders.end(), {"/usr/lib64", "/usr/lib"});
  return folders;
}

/// Of a link itself, not of what it points to.
std::optional<uid_t> owner_of(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 ? std::optional(status.st_uid) : std::nullopt;
}

/// A folder above Kiln's own file may be one like /tmp, where anybody can leave a library.
bool is_trusted(const std::string& prefix, const std::string& own_file) {
  return std::ranges::all_of(std::array{prefix, prefix + "/lib"}, [&](const std::string& folder) {
    const std::optional<uid_t> owner = owner_of(folder);
    return owner && (owner == 0U || owner == geteuid() || owner == owner_of(own_file));
  });
}

Paths python_prefixes() {
  Paths prefixes{environment("VIRTUAL_ENV"), environment("CONDA_PREFIX")};
  for (const std::string& folder : split_list(environment("PATH"), ':')) {
    const std::string python = resolved(folder + "/python3");
    if (python.empty()) continue;
    prefixes.insert(prefixes.end(), {parent(resolved(folder)), parent(parent(python))});
    break;
  }
  // pip puts the command in its environment's bin, and the library among the packages.
  const std::string program = resolved("/proc/self/exe");
  Dl_info own{};
  const std::string library =
      dladdr(reinterpret_cast<void*>(&python_prefixes), &own) != 0 ? resolved(own.dli_fname) : "";
  if (const std::string prefix = parent(parent(program)); is_trusted(prefix, program)) prefixes.push_back(prefix);
  if (const size_t end = library.rfind("/lib/python3"); end != std::string::npos)
    prefixes.push_back(library.substr(0, end));
  for (const std::string& file : {program, library}) {
    for (std::string folder = parent(file); !folder.empty(); folder = parent(folder)) {
      if (is_trusted(folder + "/.venv", file)) prefixes.push_back(folder + "/.venv");
    }
  }
  if (const std::string home = environment("HOME"); !home.empty()) prefixes.push_back(home + "/.local");
  prefixes.emplace_back("/usr/local");  // Where Debian's python3 installs.
  return prefixes;
}

/// cuDNN's file names are the same for every CUDA, and loading one copy to ask would bar all others. But pip's record
/// of the package tells.
int cuda_major_of_cudnn(const Copy& copy) {
  constexpr std::string_view prefix = "nvidia_cudnn_cu";
  const Paths records = matches(copy.folder(), strf("../../../{}*.dist-info", prefix));
  return records.size() == 1 ? leading_number(records[0].substr(records[0].rfind(prefix) + prefix.size())) : 0;
}

}  // namespace

const char* const driver_file = "libcuda.so.1";
const char list_separator = ':';

std::vector<Folders> usual_folders(Component component) {
  std::vector<Folders> folders{{folders_in_use(component), "already loaded"}, {loader_folders(), "the loader's path"}};
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"})
    folders.push_back({matches(environment(variable), "lib{,64}"), variable});
  folders.push_back({matches("/usr/local", "cuda/lib64"), "the CUDA toolkit"});
  folders.push_back({matches("/usr/local", "cuda-*/lib64"), "the CUDA toolkit"});
  folders.push_back({matches(environment("CONDA_PREFIX"), "lib"), "conda"});
  constexpr std::string_view packages =
      "lib/python3*/{site,dist}-packages/nvidia/{cu[0-9]*,cuda_nvrtc,cublas,cudnn}/lib";
  for (const std::string& prefix : python_prefixes()) folders.push_back({matches(prefix, packages), "pip"});
  return folders;
}

std::vector<Copy> copies_in(const std::string& folder, Component component) {
  const std::string_view prefix = file_prefix(component);
  std::vector<Copy> copies;
  for (const std::string& path : matches(folder, strf("{}{}", prefix, "{[0-9],[0-9][0-9],11.[0-9]}"))) {
    Copy& copy = copies.emplace_back(Copy{path, "", leading_number(path.substr(path.rfind(prefix) + prefix.size()))});
    copy.cuda_major = component == Component::cudnn ? cuda_major_of_cudnn(copy) : copy.major;
  }
  return copies;
}

std::optional<std::string> nvrtc_builtins(const Copy& copy) {
  const Paths found = matches(parent(resolved(copy.path)), strf("libnvrtc-builtins.so.{}.*", copy.major));
  return found.empty() ? std::nullopt : std::optional(found.front());
}

std::string cudnn_graph_library(const Copy& copy) { return strf("{}/libcudnn_graph.so.{}", copy.folder(), copy.major); }

std::optional<std::string> second_path_to(const std::string& library) {
  const Blob bytes = contents(library);
  const int file = bytes.size > 0 ? memfd_create("nvrtc", MFD_CLOEXEC) : -1;
  if (file < 0) return std::nullopt;
  // The file stays open, so that no other takes its name.
  if (::write(file, bytes.data.get(), bytes.size) == static_cast<ssize_t>(bytes.size))
    return strf("/proc/self/fd/{}", file);
  close(file);
  return std::nullopt;
}

}  // namespace kiln::cuda
