// The part of the CUDA driver's API that Kiln uses, declared here and opened by name at run time.
// tests/driver checks every number, layout and signature against the toolkit's headers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace kiln::cuda {

/// CUDA 12.0, which came with driver 525.
inline constexpr int oldest_cuda = 12000;

// NOLINTBEGIN(performance-enum-size): the driver fixes the sizes.
enum class Result : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  stub_library = 34,
  device_unavailable = 46,
  no_device = 100,
  invalid_image = 200,
  no_binary_for_gpu = 209,
  illegal_address = 700,
  launch_timeout = 702,
  device_assert = 710,
  illegal_instruction = 715,
  misaligned_address = 716,
  launch_failed = 719,
  system_driver_mismatch = 803,
};

enum class DeviceAttribute : int {
  clock_khz = 13,
  multiprocessors = 16,
  memory_clock_khz = 36,
  memory_bus_bits = 37,
  capability_major = 75,
  capability_minor = 76,
  shared_bytes_per_block = 97,
};

enum class FunctionAttribute : int {
  max_threads_per_block = 0,
  static_shared_bytes = 1,
  local_bytes = 3,
  registers = 4,
  max_dynamic_shared_bytes = 8,
  preferred_shared_carveout = 9,
  non_portable_cluster_size_allowed = 14,
};

enum class PointerAttribute : int { memory_type = 2 };
enum class MemoryType : int { unknown, host, device };
enum class CaptureMode : int { global, this_thread, relaxed };
enum class CaptureStatus : int { none, active, invalidated };
inline constexpr unsigned stream_non_blocking = 1;
inline constexpr unsigned event_without_timing = 2;

struct LaunchAttribute {
  enum class Id : int { cluster_dimension = 4, programmatic_stream_serialization = 6 };
  Id id{};
  alignas(8) std::array<unsigned, 16> value{};

  static LaunchAttribute cluster(unsigned x, unsigned y = 1, unsigned z = 1) {
    return {Id::cluster_dimension, {x, y, z}};
  }
  /// Programmatic dependent launch.
  static LaunchAttribute overlap() { return {Id::programmatic_stream_serialization, {1}}; }
};

struct LaunchConfig {
  std::array<unsigned, 3> grid{1, 1, 1};
  std::array<unsigned, 3> block{1, 1, 1};
  unsigned shared_bytes = 0;
  void* stream = nullptr;
  LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

struct alignas(128) TensorMap {
  enum class Element : int { u8, u16, u32, i32, u64, i64, f16, f32, f64, bf16, f32_ftz, tf32 };
  enum class Interleave : int { none };
  enum class Swizzle : int { none, bytes_32, bytes_64, bytes_128 };
  enum class L2Promotion : int { none, bytes_64, bytes_128, bytes_256 };
  enum class Fill : int { zero, nan };
  std::array<uint64_t, 16> opaque;
};
// NOLINTEND(performance-enum-size)

struct GraphUpdateReport {
  int result = 0;
  void* node = nullptr;
  void* from_node = nullptr;
};

// Member, symbol, parameters. Handles and device addresses are `void*`. All of these are in CUDA 12.0 and in 13.
// clang-format off
#define KILN_DRIVER_FUNCTIONS(X) \
  X(init, cuInit, unsigned flags) \
  X(driver_get_version, cuDriverGetVersion, int* version) \
  X(get_error_name, cuGetErrorName, Result result, const char** name) \
  X(get_error_string, cuGetErrorString, Result result, const char** text) \
  X(device_get_count, cuDeviceGetCount, int* count) \
  X(device_get, cuDeviceGet, int* device, int ordinal) \
  X(device_get_name, cuDeviceGetName, char* name, int length, int device) \
  X(device_get_attribute, cuDeviceGetAttribute, int* value, DeviceAttribute attribute, int device) \
  X(device_total_mem, cuDeviceTotalMem_v2, size_t* bytes, int device) \
  X(primary_ctx_retain, cuDevicePrimaryCtxRetain, void** context, int device) \
  X(ctx_get_current, cuCtxGetCurrent, void** context) \
  X(ctx_push_current, cuCtxPushCurrent_v2, void* context) \
  X(ctx_pop_current, cuCtxPopCurrent_v2, void** context) \
  X(module_load_data, cuModuleLoadData, void** module, const void* image) \
  X(module_unload, cuModuleUnload, void* module) \
  X(module_get_function, cuModuleGetFunction, void** function, void* module, const char* name) \
  X(func_set_attribute, cuFuncSetAttribute, void* function, FunctionAttribute attribute, int value) \
  X(launch_kernel_ex, cuLaunchKernelEx, const LaunchConfig* config, void* function, void** arguments, void** extra) \
  X(tensor_map_encode_tiled, cuTensorMapEncodeTiled, TensorMap* map, TensorMap::Element element, uint32_t rank, \
    void* address, const uint64_t* sizes, const uint64_t* byte_strides, const uint32_t* box, \
    const uint32_t* element_strides, TensorMap::Interleave interleave, TensorMap::Swizzle swizzle, \
    TensorMap::L2Promotion promotion, TensorMap::Fill fill) \
  X(tensor_map_encode_im2col, cuTensorMapEncodeIm2col, TensorMap* map, TensorMap::Element element, uint32_t rank, \
    void* address, const uint64_t* sizes, const uint64_t* byte_strides, const int* lower_corner, \
    const int* upper_corner, uint32_t channels_per_pixel, uint32_t pixels_per_column, \
    const uint32_t* element_strides, TensorMap::Interleave interleave, TensorMap::Swizzle swizzle, \
    TensorMap::L2Promotion promotion, TensorMap::Fill fill) \
  X(mem_alloc, cuMemAlloc_v2, void** address, size_t bytes) \
  X(mem_free, cuMemFree_v2, void* address) \
  X(mem_get_info, cuMemGetInfo_v2, size_t* free, size_t* total) \
  X(pointer_get_attributes, cuPointerGetAttributes, unsigned count, PointerAttribute* attributes, void** values, \
    const void* address) \
  X(memset_d8_async, cuMemsetD8Async, void* to, uint8_t byte, size_t bytes, void* stream) \
  X(memcpy_async, cuMemcpyAsync, void* to, const void* from, size_t bytes, void* stream) \
  X(stream_create, cuStreamCreate, void** stream, unsigned flags) \
  X(stream_destroy, cuStreamDestroy_v2, void* stream) \
  X(stream_synchronize, cuStreamSynchronize, void* stream) \
  X(stream_wait_event, cuStreamWaitEvent, void* stream, void* event, unsigned flags) \
  X(stream_begin_capture, cuStreamBeginCapture_v2, void* stream, CaptureMode mode) \
  X(stream_end_capture, cuStreamEndCapture, void* stream, void** graph) \
  X(stream_is_capturing, cuStreamIsCapturing, void* stream, CaptureStatus* status) \
  X(thread_exchange_capture_mode, cuThreadExchangeStreamCaptureMode, CaptureMode* mode) \
  X(event_create, cuEventCreate, void** event, unsigned flags) \
  X(event_destroy, cuEventDestroy_v2, void* event) \
  X(event_record, cuEventRecord, void* event, void* stream) \
  X(event_synchronize, cuEventSynchronize, void* event) \
  X(event_elapsed_time, cuEventElapsedTime, float* milliseconds, void* start, void* end) \
  X(graph_instantiate, cuGraphInstantiateWithFlags, void** executable, void* graph, uint64_t flags) \
  X(graph_exec_update, cuGraphExecUpdate_v2, void* executable, void* graph, GraphUpdateReport* report) \
  X(graph_launch, cuGraphLaunch, void* executable, void* stream) \
  X(graph_exec_destroy, cuGraphExecDestroy, void* executable) \
  X(graph_destroy, cuGraphDestroy, void* graph)
// clang-format on

struct Driver {
#define KILN_DECLARE(member, symbol, ...) \
  Result (*member)(__VA_ARGS__) = nullptr;  // NOLINT(bugprone-macro-parentheses)
  KILN_DRIVER_FUNCTIONS(KILN_DECLARE)
#undef KILN_DECLARE
};

/// The newest CUDA that the installed driver runs, as 12080 for 12.8; 0 without a driver. It starts nothing.
int driver_version();
/// "12.8"
std::string describe_cuda_version(int version);

/// Opened and initialised on first use. Fails, saying what to do, if there is no driver, an old one, or no card.
const Driver& driver();

/// Fails with the driver's reason and a remedy. `what` follows "cannot", as in "load a kernel".
void check(Result result, std::string_view what);

/// The context that is current on this thread, or null.
void* current_context();

/// Makes a context current on this thread, and afterwards puts back the one that was. It never throws, so destructors
/// may use it: if the context is broken, the next call says so.
class ContextScope {
 public:
  explicit ContextScope(void* context) noexcept;
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  bool pushed_ = false;
  CaptureMode mode_ = CaptureMode::relaxed;
};

}  // namespace kiln::cuda
