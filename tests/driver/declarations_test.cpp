// Our declarations of NVIDIA's interfaces against the toolkit's headers, where there are any. It passes by compiling.
#include <cstddef>
#include <string_view>
#include <type_traits>

#include "backend/cuda/driver.h"
#include "backend/cuda/nvrtc_api.h"
#include "backend/cuda/vendor/cublaslt.h"
#include "backend/cuda/vendor/cudnn.h"

#if __has_include(<cuda.h>)
#include <cuda.h>
#endif
#if __has_include(<nvrtc.h>)
#include <nvrtc.h>
#endif
#if __has_include(<cublasLt.h>) && __has_include(<crt/host_defines.h>)
#include <cublasLt.h>
#endif
#if __has_include(<cudnn.h>) && __has_include(<crt/host_defines.h>)
#include <cudnn.h>
#endif

namespace kiln::cuda {
namespace {

constexpr bool same(auto ours, auto theirs) { return static_cast<int64_t>(ours) == static_cast<int64_t>(theirs); }

/// Of one size and kind, and so is what they point at. `void*` stands for any handle or address.
template <class Ours, class Theirs>
constexpr bool passed_alike() {
  using Target = std::remove_pointer_t<Ours>;
  if constexpr (std::is_void_v<Target>) {
    return sizeof(Theirs) == sizeof(void*);  // NOLINT(bugprone-sizeof-expression): handles are pointers.
  } else if constexpr (std::is_pointer_v<Ours>) {
    return std::is_pointer_v<Theirs> && passed_alike<Target, std::remove_pointer_t<Theirs>>();
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs> &&
           !std::is_pointer_v<Theirs>;
  }
}

template <class Ours, class Theirs>
constexpr bool called_alike = false;
template <class Result, class... Ours, class Status, class... Theirs>
constexpr bool called_alike<Result (*)(Ours...), Status (*)(Theirs...)> =
    // NOLINTNEXTLINE(misc-redundant-expression): parameters may share a type.
    passed_alike<Result, Status>() && (passed_alike<Ours, Theirs>() && ...);

#define KILN_TEXT(name) std::string_view(#name)
#define KILN_CHECK(member, symbol, ...) static_assert(called_alike<int (*)(__VA_ARGS__), decltype(&::symbol)>);

#if CUDA_VERSION >= 12000
KILN_DRIVER_FUNCTIONS(KILN_CHECK)

// The header renames a function that has a newer version. That of the timer came only with CUDA 12.8.
#define KILN_CHECK_VERSION(member, symbol, ...) \
  static_assert(KILN_TEXT(symbol) == #symbol || KILN_TEXT(member) == "event_elapsed_time");
KILN_DRIVER_FUNCTIONS(KILN_CHECK_VERSION)

static_assert(same(Result::success, CUDA_SUCCESS));
static_assert(same(Result::invalid_value, CUDA_ERROR_INVALID_VALUE));
static_assert(same(Result::out_of_memory, CUDA_ERROR_OUT_OF_MEMORY));
static_assert(same(Result::stub_library, CUDA_ERROR_STUB_LIBRARY));
static_assert(same(Result::device_unavailable, CUDA_ERROR_DEVICE_UNAVAILABLE));
static_assert(same(Result::no_device, CUDA_ERROR_NO_DEVICE));
static_assert(same(Result::invalid_image, CUDA_ERROR_INVALID_IMAGE));
static_assert(same(Result::no_binary_for_gpu, CUDA_ERROR_NO_BINARY_FOR_GPU));
static_assert(same(Result::illegal_address, CUDA_ERROR_ILLEGAL_ADDRESS));
static_assert(same(Result::launch_timeout, CUDA_ERROR_LAUNCH_TIMEOUT));
static_assert(same(Result::device_assert, CUDA_ERROR_ASSERT));
static_assert(same(Result::illegal_instruction, CUDA_ERROR_ILLEGAL_INSTRUCTION));
static_assert(same(Result::misaligned_address, CUDA_ERROR_MISALIGNED_ADDRESS));
static_assert(same(Result::launch_failed, CUDA_ERROR_LAUNCH_FAILED));
static_assert(same(Result::system_driver_mismatch, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH));
static_assert(same(DeviceAttribute::clock_khz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE));
static_assert(same(DeviceAttribute::multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
static_assert(same(DeviceAttribute::memory_clock_khz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE));
static_assert(same(DeviceAttribute::memory_bus_bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH));
static_assert(same(DeviceAttribute::capability_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
static_assert(same(DeviceAttribute::capability_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
static_assert(same(DeviceAttribute::shared_bytes_per_block, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
static_assert(same(FunctionAttribute::max_threads_per_block, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
static_assert(same(FunctionAttribute::static_shared_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES));
static_assert(same(FunctionAttribute::local_bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES));
static_assert(same(FunctionAttribute::registers, CU_FUNC_ATTRIBUTE_NUM_REGS));
static_assert(same(FunctionAttribute::max_dynamic_shared_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES));
static_assert(same(FunctionAttribute::preferred_shared_carveout, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT));
static_assert(same(FunctionAttribute::non_portable_cluster_size_allowed,
                   CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED));
static_assert(same(PointerAttribute::memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE));
static_assert(same(MemoryType::host, CU_MEMORYTYPE_HOST));
static_assert(same(MemoryType::device, CU_MEMORYTYPE_DEVICE));
static_assert(same(CaptureMode::global, CU_STREAM_CAPTURE_MODE_GLOBAL));
static_assert(same(CaptureMode::this_thread, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
static_assert(same(CaptureMode::relaxed, CU_STREAM_CAPTURE_MODE_RELAXED));
static_assert(same(CaptureStatus::none, CU_STREAM_CAPTURE_STATUS_NONE));
static_assert(same(CaptureStatus::active, CU_STREAM_CAPTURE_STATUS_ACTIVE));
static_assert(same(CaptureStatus::invalidated, CU_STREAM_CAPTURE_STATUS_INVALIDATED));
static_assert(same(stream_non_blocking, CU_STREAM_NON_BLOCKING));
static_assert(same(event_without_timing, CU_EVENT_DISABLE_TIMING));
static_assert(same(LaunchAttribute::Id::cluster_dimension, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION));
static_assert(same(LaunchAttribute::Id::programmatic_stream_serialization,
                   CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION));
static_assert(same(TensorMap::Element::u8, CU_TENSOR_MAP_DATA_TYPE_UINT8));
static_assert(same(TensorMap::Element::u16, CU_TENSOR_MAP_DATA_TYPE_UINT16));
static_assert(same(TensorMap::Element::u32, CU_TENSOR_MAP_DATA_TYPE_UINT32));
static_assert(same(TensorMap::Element::i32, CU_TENSOR_MAP_DATA_TYPE_INT32));
static_assert(same(TensorMap::Element::u64, CU_TENSOR_MAP_DATA_TYPE_UINT64));
static_assert(same(TensorMap::Element::i64, CU_TENSOR_MAP_DATA_TYPE_INT64));
static_assert(same(TensorMap::Element::f16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16));
static_assert(same(TensorMap::Element::f32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32));
static_assert(same(TensorMap::Element::f64, CU_TENSOR_MAP_DATA_TYPE_FLOAT64));
static_assert(same(TensorMap::Element::bf16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16));
static_assert(same(TensorMap::Element::f32_ftz, CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ));
static_assert(same(TensorMap::Element::tf32, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32));
static_assert(same(TensorMap::Interleave::none, CU_TENSOR_MAP_INTERLEAVE_NONE));
static_assert(same(TensorMap::Swizzle::none, CU_TENSOR_MAP_SWIZZLE_NONE));
static_assert(same(TensorMap::Swizzle::bytes_32, CU_TENSOR_MAP_SWIZZLE_32B));
static_assert(same(TensorMap::Swizzle::bytes_64, CU_TENSOR_MAP_SWIZZLE_64B));
static_assert(same(TensorMap::Swizzle::bytes_128, CU_TENSOR_MAP_SWIZZLE_128B));
static_assert(same(TensorMap::L2Promotion::none, CU_TENSOR_MAP_L2_PROMOTION_NONE));
static_assert(same(TensorMap::L2Promotion::bytes_64, CU_TENSOR_MAP_L2_PROMOTION_L2_64B));
static_assert(same(TensorMap::L2Promotion::bytes_128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B));
static_assert(same(TensorMap::L2Promotion::bytes_256, CU_TENSOR_MAP_L2_PROMOTION_L2_256B));
static_assert(same(TensorMap::Fill::zero, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
static_assert(same(TensorMap::Fill::nan, CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA));

static_assert(alignof(TensorMap) >= alignof(CUtensorMap));
static_assert(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(sizeof(LaunchConfig) == sizeof(CUlaunchConfig));
static_assert(offsetof(LaunchConfig, block) == offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(LaunchConfig, shared_bytes) == offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchConfig, attributes) == offsetof(CUlaunchConfig, attrs));
static_assert(offsetof(LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));
#endif

#if __has_include(<nvrtc.h>)
KILN_NVRTC_FUNCTIONS(KILN_CHECK)
#endif

}  // namespace

#if CUBLAS_VER_MAJOR >= 12
namespace cublaslt {

KILN_CUBLASLT_FUNCTIONS(KILN_CHECK)
static_assert(same(Element::f32, CUDA_R_32F));
static_assert(same(Element::f16, CUDA_R_16F));
static_assert(same(Element::bf16, CUDA_R_16BF));
static_assert(same(Compute::f32, CUBLAS_COMPUTE_32F));
static_assert(same(Compute::tf32, CUBLAS_COMPUTE_32F_FAST_TF32));
static_assert(same(LayoutAttribute::batch_count, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT));
static_assert(same(LayoutAttribute::batch_stride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET));
static_assert(same(ProductAttribute::transpose_a, CUBLASLT_MATMUL_DESC_TRANSA));
static_assert(same(ProductAttribute::transpose_b, CUBLASLT_MATMUL_DESC_TRANSB));
static_assert(same(ProductAttribute::epilogue, CUBLASLT_MATMUL_DESC_EPILOGUE));
static_assert(same(ProductAttribute::bias, CUBLASLT_MATMUL_DESC_BIAS_POINTER));
static_assert(same(Preference::workspace_bytes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES));
static_assert(same(Preference::reductions, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK));
static_assert(same(Preference::alignment_a, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES));
static_assert(same(Preference::alignment_b, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES));
static_assert(same(Preference::alignment_c, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES));
static_assert(same(Preference::alignment_d, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES));
static_assert(same(Epilogue::none, CUBLASLT_EPILOGUE_DEFAULT));
static_assert(same(Epilogue::bias, CUBLASLT_EPILOGUE_BIAS));
static_assert(same(reduce_in_compute_type, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
static_assert(same(false, CUBLAS_OP_N) && same(true, CUBLAS_OP_T));
static_assert(sizeof(Suggestion) == sizeof(cublasLtMatmulHeuristicResult_t));
static_assert(offsetof(Suggestion, workspace_bytes) == offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));
static_assert(offsetof(Suggestion, status) == offsetof(cublasLtMatmulHeuristicResult_t, state));

}  // namespace cublaslt
#endif

#if CUDNN_MAJOR == 9
namespace cudnn {

KILN_CUDNN_FUNCTIONS(KILN_CHECK)
static_assert(same(Kind::pointwise, CUDNN_BACKEND_POINTWISE_DESCRIPTOR));
static_assert(same(Kind::convolution, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR));
static_assert(same(Kind::engine, CUDNN_BACKEND_ENGINE_DESCRIPTOR));
static_assert(same(Kind::configuration, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR));
static_assert(same(Kind::heuristic, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR));
static_assert(same(Kind::plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR));
static_assert(same(Kind::convolution_operation, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR));
static_assert(same(Kind::pointwise_operation, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR));
static_assert(same(Kind::graph, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR));
static_assert(same(Kind::addresses, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR));
static_assert(same(Kind::tensor, CUDNN_BACKEND_TENSOR_DESCRIPTOR));
static_assert(same(Attribute::pointwise_mode, CUDNN_ATTR_POINTWISE_MODE));
static_assert(same(Attribute::pointwise_element, CUDNN_ATTR_POINTWISE_MATH_PREC));
static_assert(same(Attribute::convolution_element, CUDNN_ATTR_CONVOLUTION_COMP_TYPE));
static_assert(same(Attribute::convolution_mode, CUDNN_ATTR_CONVOLUTION_CONV_MODE));
static_assert(same(Attribute::dilations, CUDNN_ATTR_CONVOLUTION_DILATIONS));
static_assert(same(Attribute::filter_strides, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES));
static_assert(same(Attribute::padding_after, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS));
static_assert(same(Attribute::padding_before, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS));
static_assert(same(Attribute::spatial_rank, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS));
static_assert(same(Attribute::heuristic_mode, CUDNN_ATTR_ENGINEHEUR_MODE));
static_assert(same(Attribute::heuristic_graph, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
static_assert(same(Attribute::heuristic_results, CUDNN_ATTR_ENGINEHEUR_RESULTS));
static_assert(same(Attribute::configuration_engine, CUDNN_ATTR_ENGINECFG_ENGINE));
static_assert(same(Attribute::plan_handle, CUDNN_ATTR_EXECUTION_PLAN_HANDLE));
static_assert(same(Attribute::plan_configuration, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG));
static_assert(same(Attribute::plan_workspace_bytes, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE));
static_assert(same(Attribute::convolution_alpha, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA));
static_assert(same(Attribute::convolution_beta, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA));
static_assert(same(Attribute::convolution_settings, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC));
static_assert(same(Attribute::convolution_w, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W));
static_assert(same(Attribute::convolution_x, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X));
static_assert(same(Attribute::convolution_y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y));
static_assert(same(Attribute::pointwise_settings, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR));
static_assert(same(Attribute::pointwise_x, CUDNN_ATTR_OPERATION_POINTWISE_XDESC));
static_assert(same(Attribute::pointwise_b, CUDNN_ATTR_OPERATION_POINTWISE_BDESC));
static_assert(same(Attribute::pointwise_y, CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
static_assert(same(Attribute::pointwise_x_scale, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1));
static_assert(same(Attribute::pointwise_b_scale, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2));
static_assert(same(Attribute::graph_handle, CUDNN_ATTR_OPERATIONGRAPH_HANDLE));
static_assert(same(Attribute::graph_operations, CUDNN_ATTR_OPERATIONGRAPH_OPS));
static_assert(same(Attribute::tensor_alignment, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT));
static_assert(same(Attribute::tensor_element, CUDNN_ATTR_TENSOR_DATA_TYPE));
static_assert(same(Attribute::tensor_shape, CUDNN_ATTR_TENSOR_DIMENSIONS));
static_assert(same(Attribute::tensor_strides, CUDNN_ATTR_TENSOR_STRIDES));
static_assert(same(Attribute::tensor_id, CUDNN_ATTR_TENSOR_UNIQUE_ID));
static_assert(same(Attribute::tensor_is_virtual, CUDNN_ATTR_TENSOR_IS_VIRTUAL));
static_assert(same(Attribute::address_ids, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS));
static_assert(same(Attribute::address_values, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS));
static_assert(same(Attribute::address_workspace, CUDNN_ATTR_VARIANT_PACK_WORKSPACE));
static_assert(same(Attribute::engine_numerics, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE));
static_assert(same(Attribute::engine_behaviour, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE));
static_assert(same(ValueType::handle, CUDNN_TYPE_HANDLE));
static_assert(same(ValueType::element, CUDNN_TYPE_DATA_TYPE));
static_assert(same(ValueType::boolean, CUDNN_TYPE_BOOLEAN));
static_assert(same(ValueType::integer, CUDNN_TYPE_INT64));
static_assert(same(ValueType::real, CUDNN_TYPE_FLOAT));
static_assert(same(ValueType::pointer, CUDNN_TYPE_VOID_PTR));
static_assert(same(ValueType::convolution_mode, CUDNN_TYPE_CONVOLUTION_MODE));
static_assert(same(ValueType::heuristic_mode, CUDNN_TYPE_HEUR_MODE));
static_assert(same(ValueType::numerics, CUDNN_TYPE_NUMERICAL_NOTE));
static_assert(same(ValueType::pointwise_mode, CUDNN_TYPE_POINTWISE_MODE));
static_assert(same(ValueType::descriptor, CUDNN_TYPE_BACKEND_DESCRIPTOR));
static_assert(same(ValueType::behaviour, CUDNN_TYPE_BEHAVIOR_NOTE));
static_assert(same(Element::f32, CUDNN_DATA_FLOAT));
static_assert(same(Element::f16, CUDNN_DATA_HALF));
static_assert(same(Element::bf16, CUDNN_DATA_BFLOAT16));
static_assert(same(ConvolutionMode::cross_correlation, CUDNN_CROSS_CORRELATION));
static_assert(same(PointwiseMode::add, CUDNN_POINTWISE_ADD));
static_assert(same(HeuristicMode::fallback, CUDNN_HEUR_MODE_FALLBACK));
static_assert(same(HeuristicMode::quick, CUDNN_HEUR_MODE_A));
static_assert(same(Numerics::tensor_core, CUDNN_NUMERICAL_NOTE_TENSOR_CORE));
static_assert(same(Numerics::narrows_inputs, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS));
static_assert(same(Numerics::narrows_sums, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION));
static_assert(same(Numerics::fft, CUDNN_NUMERICAL_NOTE_FFT));
static_assert(same(Numerics::nondeterministic, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC));
static_assert(same(Numerics::winograd, CUDNN_NUMERICAL_NOTE_WINOGRAD));
static_assert(same(Behaviour::compiles, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION));

}  // namespace cudnn
#endif

}  // namespace kiln::cuda
