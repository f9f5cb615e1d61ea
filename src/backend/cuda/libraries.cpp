#include "backend/cuda/libraries.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>
#include <utility>

#include "backend/cuda/driver.h"
#include "backend/cuda/places.h"
#include "core/error.h"
#include "core/paths.h"
#include "core/process.h"
#include "core/words.h"

namespace kiln::cuda {
namespace {

/// The CUDA releases whose interfaces we declare.
constexpr int oldest_major = oldest_cuda / 1000;
constexpr int newest_major = 13;
constexpr int cudnn_major = 9;

struct Naming {
  std::string_view title, purpose, cuda12_package, cuda13_package;
};

const Naming& naming(Component component) {
  static constexpr std::array<Naming, 3> names{{
      {"NVRTC", "is needed to compile GPU kernels", "nvidia-cuda-nvrtc-cu12", "'nvidia-cuda-nvrtc==13.*'"},
      {"cuBLASLt", "is optional, and may speed up matrix products", "nvidia-cublas-cu12", "'nvidia-cublas==13.*'"},
      {"cuDNN", "is optional, and may speed up convolutions", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13"},
  }};
  return names.at(static_cast<size_t>(component));
}

Paths named_folders() { return split_list(environment("KILN_CUDA_PATH"), list_separator); }

}  // namespace

Paths split_list(std::string_view list, char separator) {
  Paths items;
  for (const std::string_view item : parts_of(list, {&separator, 1})) {
    if (!item.empty()) items.emplace_back(item);
  }
  return items;
}

int leading_number(std::string_view text) {
  int number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

std::string_view name_of(Component component) { return naming(component).title; }

std::vector<Copy> find_copies(Component component) {
  std::vector<Folders> places{{named_folders(), "KILN_CUDA_PATH"}};
  if (environment("KILN_CUDA_PATH_ONLY") != "1")
    std::ranges::copy(usual_folders(component), std::back_inserter(places));
  std::vector<Copy> copies;
  std::set<std::filesystem::path> seen{""};
  for (const auto& [folders, source] : places) {
    for (const std::string& folder : folders) {
      for (Copy& copy : copies_in(folder, component)) {
        std::error_code ignored;
        if (!seen.insert(std::filesystem::canonical(native_path(copy.path), ignored)).second) continue;
        copy.source = source;
        copies.push_back(std::move(copy));
      }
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
  if (component == Component::nvrtc && !nvrtc_builtins(copy)) return "its library nvrtc-builtins is not beside it";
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

std::string driver_path() {
  for (const std::string& folder : named_folders()) {
    if (std::string path = strf("{}/{}", folder, driver_file); path_exists(path)) return path;
  }
  return driver_file;
}

}  // namespace kiln::cuda
