#!/usr/bin/env bash
# Runs one small case of each CUDA kernel family under compute-sanitizer's racecheck: racecheck.sh KERNELS_TESTS
set -uo pipefail
tests=$1
# A part of the kernels' names, then the test.
cases=(
  "wgmma Cuda.Kernels/conv_3x3_fp16"
  "mma Cuda.Kernels/matmul_variable_fp16"
  "patch Cuda.Kernels/conv_3x3_16_channels_strided_fp16"
  "depthwise Cuda.Kernels/conv_depthwise_slices_fp16"
  "dots Cuda.Kernels/matmul_few_rows_fp16"
  "flash Cuda.Kernels/attention_49_by_32_fp16"
  "wgflash Cuda.Kernels/attention_197_by_64_fp16"
  "teams Cuda.Kernels/norm_1000_fp16"
  "across Cuda.Kernels/reduce_global_mean_large_fp16"
  "vectors Cuda.Kernels/pool_max_2x2_fp16"
  "sort Cuda.Kernels/sort_top_past_a_tile_fp32"
  "scatter Cuda.Kernels/scatter_add_3_wide_fp32"
  "suppress Cuda.Kernels/suppress_crowded_fp32"
  "accumulate Cuda.Kernels/accumulate_long_rows_fp32"
  "mapped CudaChains.Kernels/gate_shallow"
  "summed CudaChains.Kernels/shortcut_3x3"
  "followed CudaChains.Kernels/follow_with_residual"
  "paired CudaChains.Kernels/pair_dilated"
  "pooled CudaChains.Kernels/pool_ceil"
  "excite CudaChains.Kernels/excite_ragged"
)

check() {
  local log
  log=$(KILN_TEST_KERNELS=$2 KILN_TEST_LIMIT=3 compute-sanitizer --tool racecheck --error-exitcode 1 "$1" --gtest_filter="$3" 2>&1) &&
    grep -q "PASSED  \] 1 test" <<<"$log" && echo "$2: no race" && return
  printf '%s: FAILED\n%s\n' "$2" "$(tail -n 30 <<<"$log")"
  return 1
}
export -f check
# The general kernels run along with every case.
printf '%s\n' "${cases[@]}" | xargs -L 1 -P "$(nproc)" bash -c 'check "$@"' - "$tests"
