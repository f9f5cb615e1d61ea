#include "plugin/registry.h"

#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <map>
#include <mutex>
#include <ranges>
#include <utility>

#include "core/error.h"
#include "core/files.h"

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
  const auto found = std::ranges::find_if(all, [&](const auto& each) { return each->is(domain, name); });
  if (found != all.end()) {
    former = *found;
    all.erase(found);
  }
  if (next) all.push_back(std::move(next));
  return former;
}

/// The loader maps a library without looking at its length, and would die of one that is cut short.
void expect_whole_library(const std::string& path) {
  const Blob file = map_file(path);
  Elf64_Ehdr header{};
  if (file.size < sizeof header || !file.view().starts_with(ELFMAG)) {
    fail("{}: is no shared library; a plugin is compiled with -shared -fPIC, and one in Python is imported", path);
  }
  std::memcpy(&header, file.data.get(), sizeof header);
  if (header.e_shoff > file.size) fail("{}: the library is cut short; build or copy it again", path);
}

Plugins plugins_in(void* library) {
  const auto list = reinterpret_cast<decltype(&kiln_plugins)>(dlsym(library, "kiln_plugins"));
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
  return name == named && domain == plain_domain(in_domain);
}

namespace plugin {

Plugins open_library(const std::string& path) {
  const bool bare = path.find('/') == std::string::npos;
  // A bare name that is no file here is left to the loader's search.
  const bool is_file = !bare || access(path.c_str(), F_OK) == 0;
  if (path.empty()) fail("the path of a plugin library is empty");
  if (is_file) expect_whole_library(path);
  void* library = dlopen((bare && is_file ? "./" + path : path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("{}: cannot load the plugin library: {}", path, dlerror());
  const std::scoped_lock lock(registry().mutex);
  Plugins& known = registry().libraries[library];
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
