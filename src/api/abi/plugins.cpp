// Plugins for the whole process.
#include "api/abi/boundary.h"
#include "plugin/registry.h"

using namespace kiln;
using namespace kiln::api;

kiln_status kiln_register_plugin(const kiln_plugin* plugin) {
  return guarded([&] { plugin::register_plugin(std::make_shared<const PluginDefinition>(given(plugin, "plugin"))); });
}

kiln_status kiln_register_plugin_library(const char* path) {
  return guarded(
      [&] { std::ranges::for_each(plugin::open_library(given_text(path, "path")), plugin::register_plugin); });
}

kiln_status kiln_unregister_plugin(const char* domain, const char* name) {
  return guarded([&] {
    const PluginUse wanted{domain != nullptr ? domain : "", given_text(name, "name")};
    if (!plugin::unregister_plugin(wanted.domain, wanted.name)) fail("no plugin \"{}\" is registered", wanted.title());
  });
}
