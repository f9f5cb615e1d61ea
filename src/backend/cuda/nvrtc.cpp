#include "backend/cuda/nvrtc.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <memory>
#include <mutex>

#include "backend/cuda/nvrtc_api.h"
#include "backend/devices.h"
#include "core/error.h"
#include "core/tensor.h"

namespace kiln::cuda {
namespace {

void expect_success(int result, std::string_view what) {
  if (result != 0) fail_machine("NVRTC cannot {} (error {}); run `kiln doctor`", what, result);
}

Nvrtc open_nvrtc(const Copy& copy) {
  // The loader would not look beside NVRTC for these, but it does know a library that is already open.
  const SharedLibrary builtins(nvrtc_builtins(copy).value_or(copy.path));
  const SharedLibrary library(copy.path);
  Nvrtc api;
#define KILN_BIND(member, symbol, ...) library.bind(api.member, #symbol);
  KILN_NVRTC_FUNCTIONS(KILN_BIND)
#undef KILN_BIND
  int major = 0;
  int minor = 0;
  int count = 0;
  expect_success(api.version(&major, &minor), "tell its version");
  expect_success(api.count_architectures(&count), "count its architectures");
  api.architectures.resize(count);
  expect_success(api.list_architectures(api.architectures.data()), "list its architectures");
  api.copy = copy;
  api.release = strf("{}.{}", major, minor);
  return api;
}

Nvrtc choose_nvrtc(int sm) {
  Nvrtc api;
  open_first(Component::nvrtc, [&](const Copy& copy) {
    api = open_nvrtc(copy);
    if (std::ranges::count(api.architectures, sm) == 0) fail_machine("version {} does not know sm_{}", api.release, sm);
  });
  return api;
}

/// The loader opens a file only once, so each instance needs a path of its own.
Nvrtc open_again(const Nvrtc& first) {
  try {
    if (const auto path = second_path_to(first.copy.path)) return open_nvrtc({.path = *path});
  } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): sharing the first instance is only slower.
  }
  return first;
}

const Nvrtc& further_instance(const Nvrtc& first, size_t instance) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, size_t>, Nvrtc> opened;
  const std::scoped_lock lock(mutex);
  const std::pair key{first.copy.path, instance};
  if (!opened.contains(key)) opened.emplace(key, open_again(first));
  return opened.at(key);
}

int capability_of(std::string_view architecture) {
  int sm = 0;
  if (architecture.starts_with("sm_")) {
    std::from_chars(architecture.data() + 3, architecture.data() + architecture.size(), sm);
  }
  return sm;
}

}  // namespace

const Nvrtc& nvrtc_for(int sm) {
  static std::mutex mutex;
  static std::map<int, Nvrtc> chosen;
  const std::scoped_lock lock(mutex);
  if (!chosen.contains(sm)) chosen.emplace(sm, choose_nvrtc(sm));
  return chosen.at(sm);
}

Blob compile_cubin(const std::string& source, const std::vector<SourceFile>& headers, const std::string& architecture,
                   size_t instance) {
  const Nvrtc& first = nvrtc_for(capability_of(architecture));
  const Nvrtc& api = instance == 0 ? first : further_instance(first, instance);
  std::vector<const char*> texts;
  std::vector<const char*> names;
  for (const SourceFile& header : headers) {
    texts.push_back(header.text);
    names.push_back(header.name);
  }
  void* program = nullptr;
  expect_success(api.create_program(&program, source.c_str(), "kernel.cu", static_cast<int>(headers.size()),
                                    texts.data(), names.data()),
                 "take the source");
  const std::unique_ptr<void*, decltype(api.destroy_program)> owner(&program, api.destroy_program);

  const std::string target = "--gpu-architecture=" + architecture;
  const std::array options{"-std=c++17", target.c_str(), "-default-device"};
  size_t bytes = 0;
  if (const int result = api.compile_program(program, options.size(), options.data()); result != 0) {
    expect_success(api.get_log_size(program, &bytes), "measure its log");
    std::vector<char> log(bytes + 1);
    expect_success(api.get_log(program, log.data()), "give its log");
    throw CompileError(strf("NVRTC {} did not compile a kernel for {} (error {})", api.release, architecture, result),
                       log.data());
  }
  expect_success(api.get_cubin_size(program, &bytes), "measure the code");
  const std::shared_ptr<std::byte> cubin = allocate_host(bytes);
  expect_success(api.get_cubin(program, reinterpret_cast<char*>(cubin.get())), "give the code");
  return {cubin, bytes};
}

}  // namespace kiln::cuda

bool kiln::can_compile_cuda(std::string* why) {
  try {
    cuda::nvrtc_for(80);
    return true;
  } catch (const Failure& failure) {
    if (why != nullptr) *why = failure.what();
    return false;
  }
}
