#include "backend/cuda/codegen/comparer.h"

#include <array>

#include "backend/cuda/codegen/writer.h"
#include "core/text.h"

namespace kiln::cuda {
namespace {

Recipe comparison_recipe(DType dtype) {
  constexpr int threads = 256;
  return {
      .entry = "kiln_compare",
      .source = strf("#include \"types.cuh\"\n#define KERNEL extern \"C\" __global__ void kiln_compare\n"
                     "using Stored = {};\nusing Bits = u{};\nconstexpr int threads = {};\n#include \"compare.cuh\"\n",
                     dtype == DType::boolean ? "u8" : device_type(dtype), 8 * size_of(dtype), threads),
      .threads = threads};
}

}  // namespace

std::optional<int64_t> Comparer::first_mismatch(void* stream, const Comparison& comparison) {
  const Driver& api = driver();
  const std::scoped_lock lock(mutex_);
  const Recipe recipe = comparison_recipe(comparison.dtype);
  std::shared_ptr<const Module>& module = modules_[comparison.dtype];
  if (!module) module = store_.module_for(recipe);
  if (!verdict_) {
    void* address = nullptr;
    check(api.mem_alloc(&address, sizeof(int64_t)), "allocate memory");
    verdict_ = {address, [context = current_context()](void* memory) {
                  const ContextScope scope(context);
                  driver().mem_free(memory);
                }};
  }
  Comparison given = comparison;
  void* verdict = verdict_.get();
  std::array<void*, 7> arguments{&given.got,      &given.want,     &given.bound, &given.count,
                                 &given.relative, &given.absolute, &verdict};
  const LaunchConfig config{.grid = {static_cast<unsigned>(8 * multiprocessors_), 1, 1},
                            .block = {static_cast<unsigned>(recipe.threads), 1, 1},
                            .stream = stream};
  int64_t first = 0;
  check(api.memset_d8_async(verdict, 0xff, sizeof(first), stream), "run a kernel");
  check(api.launch_kernel_ex(&config, module->function(), arguments.data(), nullptr), "run a kernel");
  check(api.memcpy_async(&first, verdict, sizeof(first), stream), "run a kernel");
  check(api.stream_synchronize(stream), "run a kernel");
  return first < 0 ? std::nullopt : std::optional(first);
}

}  // namespace kiln::cuda
