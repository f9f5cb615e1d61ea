#include <cstdlib>
#include <cstring>

#include "cuda_runtime_api.h"
#include "kiln/plugin.h"

cudaError_t cudaMalloc(void** memory, size_t bytes) { return *memory = std::malloc(bytes), cudaSuccess; }
cudaError_t cudaFree(void* memory) { return std::free(memory), cudaSuccess; }
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/) {
  return std::memcpy(to, from, bytes), cudaSuccess;
}

// With this runtime, a plugin's function for the GPU works on host memory. The linker puts these names in.
extern "C" kiln_status __real_kiln_register_plugin(const kiln_plugin* plugin);
extern "C" kiln_status __wrap_kiln_register_plugin(const kiln_plugin* plugin) {
  kiln_plugin on_host = *plugin;
  on_host.run_cpu = plugin->run_cuda;
  return __real_kiln_register_plugin(&on_host);
}
