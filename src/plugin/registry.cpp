#include "plugin/registry.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <mutex>
#include <ranges>
#include <utility>

#include "core/error.h"
#include "core/paths.h"
#include "core/shared_library.h"

namespace kiln {
namespace {

constexpr uint32_t known_plugin_flags = KILN_PLUGIN_NO_CAPTURE | KILN_PLUGIN_CHANNELS_LAST | KILN_PLUGIN_HALF;

std::string_view plain_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

struct Registry {
  std::mutex mutex;
  Plugins registered;
  std::map<void*, Plugins> libraries;
};

/// Never destroyed: when the process ends, a plugin's `release` may have nothing left to run on.
Registry& registry() {
  static auto* const all = new Registry;
  return *all;
}

Plugins registered_plugins() {
  const std::scoped_lock lock(registry().mutex);
  return registry().registered;
}

/// Returns what it displaces, to be released outside the lock.
std::shared_ptr<const PluginDefinition> replace_registered(std::string_view domain, std::string_view name,
                                                           std::shared_ptr<const PluginDefinition> next) {
  const std::scoped_lock lock(registry().mutex);
  Plugins& all = registry().registered;
  std::shared_ptr<const PluginDefinition> former;
  const auto found = std::ranges::find_if(
      all, [&](const auto& each) { return each->name == name && each->domain == plain_domain(domain); });
  if (found != all.end()) {
    former = *found;
    all.erase(found);
  }
  if (next) all.push_back(std::move(next));
  return former;
}

Plugins plugins_in(const SharedLibrary& library) {
  const auto list = reinterpret_cast<decltype(&kiln_plugins)>(library.find("kiln_plugins"));
  if (list == nullptr) fail("the library has no function kiln_plugins; list its plugins with KILN_PLUGINS");
  Plugins all;
  for (const kiln_plugin* const* each = list(); each != nullptr && *each != nullptr; ++each) {
    all.push_back(std::make_shared<const PluginDefinition>(**each));
  }
  if (all.empty()) fail("the library lists no plugins");
  return all;
}

}  // namespace

PluginDefinition::PluginDefinition(const kiln_plugin& given) {
  if (given.size < offsetof(kiln_plugin, version))
    fail("set the `size` of a plugin to its sizeof; it is {}", given.size);
  if (given.name == nullptr || *given.name == 0) fail("a plugin has no name");
  name = given.name;
  domain = plain_domain(given.domain != nullptr ? given.domain : "");
  if (given.abi != KILN_PLUGIN_ABI) {
    fail(
        "plugin \"{}\" was built for version {} of the plugin ABI, but this Kiln has version {}; compile it again with "
        "this Kiln's headers",
        title(), given.abi, KILN_PLUGIN_ABI);
  }
  if (given.size < sizeof(kiln_plugin))
    fail("set the `size` of plugin \"{}\" to its sizeof; it is {}", title(), given.size);
  if ((given.flags & ~known_plugin_flags) != 0) fail("plugin \"{}\" has flags that need a later Kiln", title());
  if (given.infer == nullptr && given.run_cpu == nullptr && given.run_cuda == nullptr) {
    fail("plugin \"{}\" has no function to run", title());
  }
  abi = given;
}

PluginDefinition::~PluginDefinition() {
  if (abi.release != nullptr) abi.release(abi.user);
}

bool PluginDefinition::is(std::string_view in_domain, std::string_view named) const {
  return name == named && (domain == "*" || domain == plain_domain(in_domain));
}

namespace plugin {

Plugins open_library(const std::string& path) {
  const bool bare = folder_prefix(path).empty();
  // A bare name that is no file here is left to the loader's search.
  const bool is_file = !bare || path_exists(path);
  if (path.empty()) fail("the path of a plugin library is empty");
  if (is_file) expect_whole_library(path);
  const SharedLibrary library(bare && is_file ? "./" + path : path, SharedLibrary::Binding::now);
  if (!library) fail("{}: cannot load the plugin library: {}", path, library.error());
  const std::scoped_lock lock(registry().mutex);
  Plugins& known = registry().libraries[library.handle()];
  try {
    if (known.empty()) known = plugins_in(library);
  } catch (const Failure& failure) {
    throw failure.within(path);
  }
  return known;
}

void register_plugin(const std::shared_ptr<const PluginDefinition>& definition) {
  replace_registered(definition->domain, definition->name, definition);
}

bool unregister_plugin(std::string_view domain, std::string_view name) {
  return replace_registered(domain, name, nullptr) != nullptr;
}

std::shared_ptr<const PluginDefinition> find(const Plugins& given, std::string_view domain, std::string_view name) {
  const auto last_in = [&](const Plugins& all) -> std::shared_ptr<const PluginDefinition> {
    for (const auto& each : all | std::views::reverse) {
      if (each->is(domain, name)) return each;
    }
    return nullptr;
  };
  if (auto found = last_in(given)) return found;
  const std::scoped_lock lock(registry().mutex);
  return last_in(registry().registered);
}

std::shared_ptr<const PluginDefinition> resolve(const Plugins& given, const PluginUse& use) {
  Plugins candidates = given;
  if (use.definition) candidates.insert(candidates.begin(), use.definition);
  auto found = find(candidates, use.domain, use.name);
  if (found && found->abi.version != use.version) {
    fail("the plan was built with version {} of plugin \"{}\", but version {} is loaded; load that one, or build again",
         use.version, use.title(), found->abi.version);
  }
  return found;
}

std::string advice(const Plugins& given, std::string_view domain, std::string_view name) {
  Plugins all = registered_plugins();
  all.insert(all.end(), given.begin(), given.end());
  for (const auto& each : all) {
    if (each->name != name || each->is(domain, name)) continue;
    return strf("\n  hint: there is a plugin \"{}\", but its domain is \"{}\" and the node's is \"{}\"", name,
                each->domain, domain);
  }
  return "";
}

}  // namespace plugin
}  // namespace kiln
