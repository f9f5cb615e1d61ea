#include "backend/cuda/driver.h"

#include "backend/cuda/libraries.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

const SharedLibrary& driver_library() {
  static const SharedLibrary library(driver_path());
  return library;
}

std::string_view remedy(Result result) {
  switch (result) {
    case Result::out_of_memory: return "free some GPU memory, or use a smaller batch or --precision fp16";
    case Result::stub_library: return "this libcuda is the toolkit's stub: take its folder off LD_LIBRARY_PATH";
    case Result::device_unavailable: return "another process holds the GPU; nvidia-smi shows which";
    case Result::no_device: return "check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu";
    case Result::invalid_image:
    case Result::no_binary_for_gpu:
      return "the code is for another card or a newer CUDA: build the plan again here, or update the driver";
    case Result::launch_timeout: return "the display's watchdog stopped a kernel: use a smaller batch";
    case Result::illegal_address:
    case Result::device_assert:
    case Result::illegal_instruction:
    case Result::misaligned_address:
    case Result::launch_failed:
      return "a kernel faulted, and this process can no longer use the GPU. Check that bound buffers are live device "
             "memory; if they are, please report it";
    case Result::system_driver_mismatch: return "the driver's library and kernel module differ: restart the machine";
    default: return "run `kiln doctor`, or use --device cpu";
  }
}

[[noreturn]] void fail_with(const Driver& api, Result result, std::string_view what) {
  const char* name = nullptr;
  const char* text = nullptr;
  api.get_error_name(result, &name);
  api.get_error_string(result, &text);
  fail_machine("CUDA cannot {}: {} ({}); {}", what, text != nullptr ? text : "unknown error",
               name != nullptr ? name : std::to_string(static_cast<int>(result)), remedy(result));
}

Driver open_driver() {
  const SharedLibrary& library = driver_library();
  if (!library) {
    fail_machine("no NVIDIA driver was found ({}); install driver 525 or later, or use --device cpu", library.error());
  }
  if (const int version = driver_version(); version != 0 && version < oldest_cuda) {
    fail_machine("the NVIDIA driver runs only CUDA {}, and Kiln needs {}; install driver 525 or later, or use {}",
                 describe_cuda_version(version), describe_cuda_version(oldest_cuda), "--device cpu");
  }
  Driver api;
#define KILN_BIND(member, symbol, ...) library.bind(api.member, #symbol);
  KILN_DRIVER_FUNCTIONS(KILN_BIND)
#undef KILN_BIND
  if (const Result result = api.init(0); result != Result::success) fail_with(api, result, "start");
  return api;
}

}  // namespace

int driver_version() {
  const auto get = reinterpret_cast<decltype(Driver::driver_get_version)>(driver_library().find("cuDriverGetVersion"));
  int version = 0;
  return get != nullptr && get(&version) == Result::success ? version : 0;
}

std::string describe_cuda_version(int version) { return strf("{}.{}", version / 1000, version % 1000 / 10); }

const Driver& driver() {
  static const Driver api = open_driver();
  return api;
}

void check(Result result, std::string_view what) {
  if (result != Result::success) fail_with(driver(), result, what);
}

void* current_context() {
  void* context = nullptr;
  check(driver().ctx_get_current(&context), "find the current context");
  return context;
}

// In the usual capture mode, an allocation or a wait on this thread would ruin a capture that the caller has begun,
// on any thread. Ours concern only our own streams and memory.
ContextScope::ContextScope(void* context) noexcept : pushed_(driver().ctx_push_current(context) == Result::success) {
  if (pushed_) driver().thread_exchange_capture_mode(&mode_);
}

ContextScope::~ContextScope() {
  if (!pushed_) return;
  driver().thread_exchange_capture_mode(&mode_);
  void* context = nullptr;
  driver().ctx_pop_current(&context);
}

}  // namespace kiln::cuda
