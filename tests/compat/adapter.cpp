// Calls the adapter for TensorRT's plugins as Kiln would on a GPU, and prints what the plugin sees. It needs no
// library.
#include <NvInferPlugin.h>

#include <cstdio>
#include <thread>

using namespace nvinfer1;

cudaError_t cudaMalloc(void** /*memory*/, size_t /*bytes*/) { return cudaErrorNoDevice; }
cudaError_t cudaFree(void* /*memory*/) { return cudaSuccess; }

/// It settles its room once, as one that allocates in `initialize` does.
class Probe : public IPluginV2DynamicExt {
 public:
  void configurePlugin(const DynamicPluginTensorDesc* in, int32_t, const DynamicPluginTensorDesc*,
                       int32_t) noexcept override {
    greatest_ = in[0].max.d[0];
  }
  int32_t initialize() noexcept override {
    static int started = 0;
    number_ = ++started;
    room_ = greatest_;
    return 0;
  }
  int32_t enqueue(const PluginTensorDesc*, const PluginTensorDesc*, const void* const*, void* const*, void*,
                  cudaStream_t) noexcept override {
    std::printf("clone %d has room for %d\n", number_, room_);
    return 0;
  }

  DimsExprs getOutputDimensions(int32_t, const DimsExprs* in, int32_t, IExprBuilder&) noexcept override { return *in; }
  DataType getOutputDataType(int32_t, const DataType* types, int32_t) const noexcept override { return *types; }
  bool supportsFormatCombination(int32_t, const PluginTensorDesc*, int32_t, int32_t) noexcept override { return true; }
  size_t getWorkspaceSize(const PluginTensorDesc*, int32_t, const PluginTensorDesc*, int32_t) const noexcept override {
    return 0;
  }
  const char* getPluginType() const noexcept override { return "Probe"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  int32_t getNbOutputs() const noexcept override { return 1; }
  void terminate() noexcept override {}
  size_t getSerializationSize() const noexcept override { return 0; }
  void serialize(void*) const noexcept override {}
  void destroy() noexcept override { delete this; }
  IPluginV2DynamicExt* clone() const noexcept override { return new (std::nothrow) Probe; }
  void setPluginNamespace(const char*) noexcept override {}
  const char* getPluginNamespace() const noexcept override { return ""; }

 private:
  int number_ = 0, greatest_ = 0, room_ = 0;
};

class ProbeCreator : public IPluginCreator {
 public:
  const char* getPluginName() const noexcept override { return "Probe"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const PluginFieldCollection* getFieldNames() noexcept override { return nullptr; }
  IPluginV2* createPlugin(const char*, const PluginFieldCollection*) noexcept override {
    return new (std::nothrow) Probe;
  }
  IPluginV2* deserializePlugin(const char*, const void*, size_t) noexcept override { return nullptr; }
  void setPluginNamespace(const char*) noexcept override {}
  const char* getPluginNamespace() const noexcept override { return ""; }
};

int main() {
  ProbeCreator creator;
  const kiln_plugin plugin = kiln_detail::adapted(creator);
  const kiln_plugin_node node{sizeof node, "probe", 17, nullptr, 0, 1, 1};
  void* state = nullptr;
  if (plugin.create(plugin.user, &node, 0, &state) != nullptr) return 1;
  const auto run = [&](int64_t size) {
    const kiln_plugin_tensor tensor{KILN_F32, 1, &size, nullptr};
    kiln_plugin_call call{sizeof call, &node, state, &tensor, &tensor, nullptr, 0, cudaStreamPerThread, 0, nullptr};
    if (const char* error = plugin.run_cuda(plugin.user, &call)) std::puts(error);
  };
  for (const int64_t size : {2, 5, 3}) run(size);
  std::thread(run, 3).join();
  plugin.destroy(plugin.user, state);

  const kiln_plugin_type indices{KILN_I64, 0, nullptr};
  kiln_plugin_rule rule{};
  rule.node = &node;
  rule.inputs = &indices;
  rule.set_output = [](kiln_plugin_rule*, size_t, const kiln_plugin_type*) {};
  if (const char* error = plugin.infer(plugin.user, &rule)) std::puts(error);
}
