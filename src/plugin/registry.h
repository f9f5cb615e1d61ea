// Where plugins come from: a library, or the program itself.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "graph/plugin_use.h"
#include "kiln/plugin.h"

namespace kiln {

/// A checked copy of what the author gave.
struct PluginDefinition {
  /// Fails for another ABI version.
  explicit PluginDefinition(const kiln_plugin& given);
  PluginDefinition(const PluginDefinition&) = delete;
  PluginDefinition& operator=(const PluginDefinition&) = delete;
  ~PluginDefinition();

  bool is(std::string_view in_domain, std::string_view named) const;
  std::string title() const { return domain.empty() ? name : domain + "." + name; }

  std::string domain, name;
  kiln_plugin abi{};
};

namespace plugin {

/// The library stays open for good.
Plugins open_library(const std::string& path);

/// For the whole process.
void register_plugin(const std::shared_ptr<const PluginDefinition>& definition);
/// Returns whether there was one.
bool unregister_plugin(std::string_view domain, std::string_view name);

/// The last of that name in `given`, or else the registered one, or null.
std::shared_ptr<const PluginDefinition> find(const Plugins& given, std::string_view domain, std::string_view name);
/// The one to run a node with: of `given`, or what it was imported with, or the registered one. Null if there is none.
/// Fails if it has another version.
std::shared_ptr<const PluginDefinition> resolve(const Plugins& given, const PluginUse& use);

/// A line to add to the refusal of an operator, if a plugin differs from it only in its domain; or else nothing.
std::string advice(const Plugins& given, std::string_view domain, std::string_view name);

}  // namespace plugin
}  // namespace kiln
