// A provider is the plugin that runs, for one source format, what Kiln cannot. docs/fallback.md says what it is given.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "graph/plugin_use.h"

namespace kiln {

struct Provider {
  static constexpr std::string_view domain = "kiln";
  std::string_view name;   ///< Of the plugin, and of the Python package's extra that installs what it needs.
  std::string_view title;  ///< For messages.

  std::string how_to_get() const {
    return strf("the Python package and its `kiln` command bring that: pip install 'kilnrt[{}]'", name);
  }
};

inline constexpr Provider onnx_provider{"onnxruntime", "ONNX Runtime"};
inline constexpr Provider tensorflow_provider{"tensorflow", "TensorFlow"};
inline constexpr std::array all_providers{&onnx_provider, &tensorflow_provider};

/// Null for any other plugin.
inline const Provider* provider_of(const PluginUse& use) {
  for (const Provider* provider : all_providers) {
    if (use.domain == Provider::domain && use.name == provider->name) return provider;
  }
  return nullptr;
}

}  // namespace kiln
