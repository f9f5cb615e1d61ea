// TensorRT's registry of plugins.
#pragma once

#include "detail/plugin_adapter.h"

namespace nvinfer1 {

/// It keeps nothing: each creator goes straight to Kiln, so those of every library in the process are found.
class IPluginRegistry {
 public:
  bool registerCreator(IPluginCreator& creator, const AsciiChar* plugin_namespace) noexcept {
    creator.setPluginNamespace(plugin_namespace);
    const kiln_plugin plugin = kiln_detail::adapted(creator);
    return kiln_register_plugin(&plugin) == KILN_OK;
  }
  bool deregisterCreator(const IPluginCreator& creator) noexcept {
    return kiln_unregister_plugin("*", creator.getPluginName()) == KILN_OK;
  }
};

}  // namespace nvinfer1

inline nvinfer1::IPluginRegistry* getPluginRegistry() noexcept {
  static nvinfer1::IPluginRegistry registry;
  return &registry;
}

/// TensorRT's own plugins are not here.
inline bool initLibNvInferPlugins(void* /*logger*/, const char* /*plugin_namespace*/) noexcept { return true; }

namespace nvinfer1 {

template <class Creator>
class PluginRegistrar {
 public:
  PluginRegistrar() { getPluginRegistry()->registerCreator(creator_, ""); }

 private:
  Creator creator_{};
};

}  // namespace nvinfer1

#define REGISTER_TENSORRT_PLUGIN(Creator) \
  static nvinfer1::PluginRegistrar<Creator> kiln_registrar_of_##Creator {}
