#include "backend/cuda/codegen/code_store.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "backend/cpu/system.h"
#include "backend/cuda/codegen/templates.h"
#include "core/files.h"
#include "core/paths.h"
#include "core/process.h"
#include "core/text.h"

namespace kiln::cuda {
namespace {

/// For work on the kernels: their sources and cubins stay in a folder, to be read, and to be used again.
Blob kept_or_compiled(const std::string& stem, const std::string& source, const std::function<Blob()>& compile) {
  if (is_plain_file(stem + ".cubin")) return Blob::copy_of(map_file(stem + ".cubin").view());
  Blob cubin = compile();
  write_whole_file(stem + ".cu", source);
  write_whole_file(stem + ".cubin", cubin.view());
  return cubin;
}

}  // namespace

std::string CodeStore::key_of(const std::string& source) const {
  return digest(strf("{} {} {}", architecture_, kernel_sources_digest(), source));
}

std::optional<Blob> CodeStore::find_code(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = code_.find(key);
  return found == code_.end() ? std::nullopt : std::optional(found->second);
}

Blob CodeStore::code_for(const std::string& source, size_t instance) {
  const std::string key = key_of(source);
  if (std::optional<Blob> known = find_code(key)) return *known;
  const std::string folder = environment("KILN_CUDA_KEEP");
  const auto compile = [&] { return compile_cubin(source, kernel_templates(), architecture_, instance); };
  Blob cubin = folder.empty() ? compile() : kept_or_compiled(strf("{}/{}", folder, key), source, compile);
  const std::scoped_lock lock(mutex_);
  return code_.emplace(key, std::move(cubin)).first->second;
}

void CodeStore::compile_in_parallel(const std::vector<const std::string*>& sources, const Log& log) {
  std::atomic<size_t> next = 0;
  std::exception_ptr failure;
  const size_t threads = std::min<size_t>(sources.size(), cpu::usable_cores());
  const size_t instances = std::clamp<size_t>(std::min(threads / 3, sources.size() / 12), 1, 5);
  const auto work = [&](size_t thread) {
    try {
      for (size_t i = next++; i < sources.size(); i = next++) {
        if (thread == 0) log.progress("compiling", i, sources.size());
        code_for(*sources[i], thread % instances);
      }
    } catch (...) {
      next = sources.size();
      const std::scoped_lock lock(mutex_);
      if (!failure) failure = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (size_t i = 1; i < threads; ++i) helpers.emplace_back(work, i);
    work(0);
  }
  if (failure) std::rethrow_exception(failure);
  if (!sources.empty()) log.progress("compiling", sources.size(), sources.size());
}

std::shared_ptr<const Module> CodeStore::module_for(const Recipe& recipe) {
  const Blob cubin = code_for(recipe.source);
  const std::scoped_lock lock(mutex_);
  std::weak_ptr<const Module>& slot = modules_[key_of(recipe.source)];
  std::shared_ptr<const Module> module = slot.lock();
  if (!module) slot = module = std::make_shared<const Module>(cubin, recipe.entry, recipe.shared_bytes);
  return module;
}

Code CodeStore::code_for_all(const std::map<std::string, std::string>& sources, const Log& log) {
  std::vector<const std::string*> missing;
  for (const auto& [key, source] : sources) {
    if (!find_code(key)) missing.push_back(&source);
  }
  // Long sources are slow to compile, so they start first.
  std::ranges::stable_sort(missing, std::greater<>(), &std::string::size);
  compile_in_parallel(missing, log);
  Code code;
  for (const auto& [key, source] : sources) code[key] = code_for(source);
  return code;
}

void CodeStore::adopt(const Code& code) {
  const std::scoped_lock lock(mutex_);
  // Copied, so that the plan's file can be let go.
  for (const auto& [key, cubin] : code) code_.emplace(key, Blob::copy_of(cubin.view()));
}

}  // namespace kiln::cuda
