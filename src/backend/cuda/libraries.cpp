#include "backend/cuda/libraries.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <set>
#include <utility>

#include "backend/cuda/driver.h"
#include "core/error.h"
#include "core/files.h"

namespace kiln::cuda {
namespace {

using Paths = std::vector<std::string>;

/// The CUDA releases whose interfaces we declare.
constexpr int oldest_major = oldest_cuda / 1000;
constexpr int newest_major = 13;
constexpr int cudnn_major = 9;

struct Naming {
  std::string_view title, purpose, file_prefix, cuda12_package, cuda13_package;
};

const Naming& naming(Component component) {
  static constexpr std::array<Naming, 3> names{{
      {"NVRTC", "is needed to compile GPU kernels", "libnvrtc.so.", "nvidia-cuda-nvrtc-cu12",
       "'nvidia-cuda-nvrtc==13.*'"},
      {"cuBLASLt", "is optional, and may speed up matrix products", "libcublasLt.so.", "nvidia-cublas-cu12",
       "'nvidia-cublas==13.*'"},
      {"cuDNN", "is optional, and may speed up convolutions", "libcudnn.so.", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13"},
  }};
  return names.at(static_cast<size_t>(component));
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

Paths split(std::string_view list, char separator) {
  Paths items;
  while (!list.empty()) {
    const size_t end = std::min(list.find(separator), list.size());
    if (end > 0) items.emplace_back(list.substr(0, end));
    list.remove_prefix(std::min(end + 1, list.size()));
  }
  return items;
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

int leading_number(std::string_view text) {
  int number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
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
    if (path.find(naming(component).file_prefix) != std::string::npos) folders.push_back(parent(path));
  }
  return folders;
}

Paths loader_folders() {
  Paths folders = split(environment("LD_LIBRARY_PATH"), ':');
  for (const std::string& list : matches("/etc", "{ld.so.conf,ld.so.conf.d/*.conf}")) {
    for (const std::string& line : split(contents(list).view(), '\n')) {
      if (line.starts_with('/')) folders.push_back(line);
    }
  }
  folders.insert(folders.end(), {"/usr/lib64", "/usr/lib"});
  return folders;
}

Paths python_prefixes() {
  Paths prefixes{environment("VIRTUAL_ENV"), environment("CONDA_PREFIX")};
  for (const std::string& folder : split(environment("PATH"), ':')) {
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
  prefixes.push_back(parent(parent(program)));
  if (const size_t end = library.rfind("/lib/python3"); end != std::string::npos)
    prefixes.push_back(library.substr(0, end));
  for (const std::string& file : {program, library}) {
    for (std::string folder = parent(file); !folder.empty(); folder = parent(folder))
      prefixes.push_back(folder + "/.venv");
  }
  if (const std::string home = environment("HOME"); !home.empty()) prefixes.push_back(home + "/.local");
  prefixes.emplace_back("/usr/local");  // Where Debian's python3 installs.
  return prefixes;
}

struct Folder {
  std::string path;
  std::string_view source;
};

std::vector<Folder> search_folders(Component component) {
  std::vector<Folder> folders;
  const auto add = [&](const Paths& paths, std::string_view source) {
    for (const std::string& path : paths) folders.push_back({path, source});
  };
  add(split(environment("KILN_CUDA_PATH"), ':'), "KILN_CUDA_PATH");
  if (environment("KILN_CUDA_PATH_ONLY") == "1") return folders;
  add(folders_in_use(component), "already loaded");
  add(loader_folders(), "the loader's path");
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) add(matches(environment(variable), "lib{,64}"), variable);
  add(matches("/usr/local", "cuda/lib64"), "the CUDA toolkit");
  add(matches("/usr/local", "cuda-*/lib64"), "the CUDA toolkit");
  add(matches(environment("CONDA_PREFIX"), "lib"), "conda");
  for (const std::string& prefix : python_prefixes()) {
    add(matches(prefix, "lib/python3*/{site,dist}-packages/nvidia/{cu[0-9]*,cuda_nvrtc,cublas,cudnn}/lib"), "pip");
  }
  return folders;
}

/// cuDNN's file names are the same for every CUDA, and loading one copy to ask would bar all others. But pip's record
/// of the package tells.
int cuda_major_of_cudnn(const Copy& copy) {
  constexpr std::string_view prefix = "nvidia_cudnn_cu";
  const Paths records = matches(copy.folder(), strf("../../../{}*.dist-info", prefix));
  return records.size() == 1 ? leading_number(records[0].substr(records[0].rfind(prefix) + prefix.size())) : 0;
}

}  // namespace

SharedLibrary::SharedLibrary(std::string path)
    : path_(std::move(path)), handle_(dlopen(path_.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (handle_ == nullptr) error_ = dlerror();
}

void* SharedLibrary::find(const char* symbol) const { return handle_ != nullptr ? dlsym(handle_, symbol) : nullptr; }

void* SharedLibrary::require(const char* symbol) const {
  if (handle_ == nullptr) fail_machine("{}; install it again", error_);
  void* address = find(symbol);
  if (address == nullptr) fail_machine("{} has no function {}; install a newer version", path_, symbol);
  return address;
}

std::string_view name_of(Component component) { return naming(component).title; }

std::vector<Copy> find_copies(Component component) {
  const std::string_view prefix = naming(component).file_prefix;
  std::vector<Copy> copies;
  std::set<std::string> seen{""};
  for (const Folder& folder : search_folders(component)) {
    for (const std::string& path : matches(folder.path, strf("{}{}", prefix, "{[0-9],[0-9][0-9],11.[0-9]}"))) {
      if (!seen.insert(resolved(path)).second) continue;
      Copy copy{path, std::string(folder.source), leading_number(path.substr(path.rfind(prefix) + prefix.size()))};
      copy.cuda_major = component == Component::cudnn ? cuda_major_of_cudnn(copy) : copy.major;
      copies.push_back(std::move(copy));
    }
  }
  return copies;
}

std::string objection_to(Component component, const Copy& copy, int driver_version) {
  if (component == Component::cudnn && copy.major != cudnn_major) return strf("Kiln uses cuDNN {}", cudnn_major);
  if (component == Component::cudnn && copy.cuda_major == 0) return "";  // It is asked once it is loaded.
  if (copy.cuda_major < oldest_major || copy.cuda_major > newest_major) {
    return strf("it is for CUDA {}, and Kiln uses {} to {}", copy.cuda_major, oldest_major, newest_major);
  }
  if (driver_version != 0 && copy.cuda_major > driver_version / 1000) {
    return strf("it is for CUDA {}, and the driver runs only {}", copy.cuda_major,
                describe_cuda_version(driver_version));
  }
  if (component == Component::nvrtc && !nvrtc_builtins(copy)) return "libnvrtc-builtins is not beside it";
  return "";
}

std::vector<Copy> usable_copies(Component component) {
  std::vector<Copy> copies = find_copies(component);
  std::erase_if(copies, [&](const Copy& copy) { return !objection_to(component, copy, driver_version()).empty(); });
  return copies;
}

void open_first(Component component, const std::function<void(const Copy&)>& open) {
  const int version = driver_version();
  std::string passed_over;
  for (const Copy& copy : find_copies(component)) {
    std::string objection = objection_to(component, copy, version);
    try {
      if (objection.empty()) {
        open(copy);
        return;
      }
    } catch (const Failure& failure) {
      objection = failure.what();
    }
    passed_over += strf("\n  {}: {}", copy.path, objection);
  }
  // Without a driver to go by, code from CUDA 12 runs in more places.
  const Naming& names = naming(component);
  fail_machine("no {}{} was found, which {}; run `pip install {}`, or name its folder in KILN_CUDA_PATH{}",
               passed_over.empty() ? "" : "suitable ", names.title, names.purpose,
               version >= 13000 ? names.cuda13_package : names.cuda12_package, passed_over);
}

std::optional<std::string> nvrtc_builtins(const Copy& copy) {
  const Paths found = matches(parent(resolved(copy.path)), strf("libnvrtc-builtins.so.{}.*", copy.major));
  return found.empty() ? std::nullopt : std::optional(found.front());
}

std::string driver_path() {
  constexpr const char* name = "libcuda.so.1";
  for (const std::string& folder : split(environment("KILN_CUDA_PATH"), ':')) {
    if (const Paths found = matches(folder, name); !found.empty()) return found.front();
  }
  return name;
}

}  // namespace kiln::cuda
