// The families as one Target: ranks their proposals, and compiles and loads each distinct source once.
#include <algorithm>
#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "backend/cpu/system.h"
#include "backend/cuda/codegen/family.h"
#include "backend/cuda/codegen/module.h"
#include "backend/cuda/codegen/plugin.h"
#include "backend/cuda/codegen/templates.h"
#include "backend/cuda/codegen/writer.h"
#include "backend/cuda/preprocessor.h"
#include "core/error.h"
#include "core/files.h"
#include "core/paths.h"
#include "core/process.h"

namespace kiln::cuda {
namespace {

constexpr size_t most_candidates = 24;

const std::array families{&elements_family, &rows_family,       &tiles_family,   &heads_family,  &vectors_family,
                          &teams_family,    &across_family,     &dots_family,    &wgmma_family,  &mma_family,
                          &patch_family,    &depthwise_family,  &flash_family,   &sort_family,   &scatter_family,
                          &suppress_family, &accumulate_family, &wgflash_family, &mapped_family, &summed_family,
                          &followed_family, &paired_family,     &pooled_family,  &excite_family};

const Family& general_family(const Op& op) {
  if (std::holds_alternative<Attention>(op)) return heads_family;
  if (std::holds_alternative<Sort>(op)) return sort_family;
  if (std::holds_alternative<Scatter>(op)) return scatter_family;
  if (std::holds_alternative<Suppress>(op)) return suppress_family;
  if (std::holds_alternative<Accumulate>(op)) return accumulate_family;
  if (std::holds_alternative<MatMul>(op) || std::holds_alternative<Conv>(op) ||
      std::holds_alternative<ConvTranspose>(op))
    return tiles_family;
  const bool by_rows =
      std::holds_alternative<Reduce>(op) || std::holds_alternative<Softmax>(op) || std::holds_alternative<Norm>(op);
  return by_rows ? rows_family : elements_family;
}

/// A family is either for single groups or for some chains.
bool takes(const Family& family, const Group& group) {
  return group.earlier.empty() ? family.chains == nullptr : family.chains != nullptr && family.chains(group.links());
}

std::string_view family_name(std::string_view candidate) { return candidate.substr(0, candidate.find(' ')); }

/// Cost models rank a family's own settings better than they rank families, so each family's best goes near the front.
void put_families_first(std::vector<Candidate>& ranked) {
  std::set<std::string, std::less<>> seen;
  std::vector<Candidate> leaders;
  std::vector<Candidate> others;
  for (const Candidate& candidate : ranked) {
    const bool leads = seen.emplace(family_name(candidate.name)).second && candidate.seconds < 2 * ranked[0].seconds;
    (leads ? leaders : others).push_back(candidate);
  }
  ranked = std::move(leaders);
  ranked.insert(ranked.end(), others.begin(), others.end());
}

Recipe comparison_recipe(DType dtype) {
  constexpr int threads = 256;
  return {
      .entry = "kiln_compare",
      .source = strf("#include \"types.cuh\"\n#define KERNEL extern \"C\" __global__ void kiln_compare\n"
                     "using Stored = {};\nusing Bits = u{};\nconstexpr int threads = {};\n#include \"compare.cuh\"\n",
                     dtype == DType::boolean ? "u8" : device_type(dtype), 8 * size_of(dtype), threads),
      .threads = threads};
}

/// For work on the kernels: their sources and cubins stay in a folder, to be read, and to be used again.
Blob kept_or_compiled(const std::string& stem, const std::string& source, const std::function<Blob()>& compile) {
  if (is_plain_file(stem + ".cubin")) return Blob::copy_of(map_file(stem + ".cubin").view());
  Blob cubin = compile();
  for (const auto& [extension, bytes] :
       {std::pair{".cu", std::string_view(source)}, std::pair{".cubin", cubin.view()}}) {
    FileWriter file(stem + extension);
    file.write(bytes);
    file.commit();
  }
  return cubin;
}

class Catalog final : public GeneratedKernels {
 public:
  explicit Catalog(const Chip& chip) : chip_(chip), proposing_for_(chip) {
    // Lets a Hopper card try the kernels that other cards get.
    if (environment("KILN_CUDA_PORTABLE") == "1") {
      proposing_for_.sm = 80;
      proposing_for_.shared_bytes = std::min(chip.shared_bytes, 99 * 1024);
    }
  }

  std::string kind() const override { return "cuda"; }
  std::string architecture() const override { return chip_.architecture(); }
  std::string revision() const override {
    return strf("{}{}", kernel_sources_digest(), proposing_for_.sm == chip_.sm ? "" : "-portable");
  }

  bool may_chain(std::span<const Group> groups) const override {
    return std::ranges::any_of(
        families, [&](const Family* family) { return family->chains != nullptr && family->chains(groups); });
  }

  std::vector<Candidate> candidates(const Group& group, const CandidateOptions& options) const override {
    const Site site{group, proposing_for_, options.sizes};
    const bool chain = !group.earlier.empty();
    std::vector<Candidate> ranked;
    if (guards_hold(KernelWriter(group, KernelWriter::Scope::guarded).finish("", 1, 1), options.sizes)) {
      for (const Family* family : families) {
        if (family->propose == nullptr || !takes(*family, group)) continue;
        for (const Proposal& proposal : family->propose(site)) {
          ranked.push_back({strf("{} {}", family->name, proposal.settings.text()), proposal.seconds});
        }
      }
    }
    std::ranges::stable_sort(ranked, {}, &Candidate::seconds);
    put_families_first(ranked);
    ranked.resize(std::min(ranked.size(), most_candidates));
    if (chain) return ranked;
    const double general =
        Site::launch_seconds + 4 * site.memory_seconds() + group.flops(options.sizes) / (5e10 * chip_.multiprocessors);
    ranked.push_back({std::string(general_family(group.op).name),
                      ranked.empty() ? general : std::max(general, 4 * ranked[0].seconds)});
    return ranked;
  }

  Code compile(const std::vector<KernelChoice>& kernels, const Log& log) override {
    std::map<std::string, std::string> sources;
    for (const KernelChoice& choice : kernels) {
      if (const PluginUse* use = plugin_of(choice.group->op)) {
        if (use->source.empty()) continue;
        const std::string source = plugin_source(*choice.group);
        plugin_code(*choice.group, [&] { return code_for(source); });
        sources.emplace(key_of(source), source);
        continue;
      }
      Recipe recipe = recipe_for(choice);
      sources.emplace(key_of(recipe.source), std::move(recipe.source));
    }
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

  Code compile_preprocessing() override { return {{key_of(preprocessing_source), code_for(preprocessing_source)}}; }

  void adopt(const Code& code) override {
    const std::scoped_lock lock(mutex_);
    // Copied, so that the plan's file can be let go.
    for (const auto& [key, cubin] : code) code_.emplace(key, Blob::copy_of(cubin.view()));
  }

  std::unique_ptr<Kernel> load(const KernelChoice& choice, Weights& weights) override {
    if (const PluginUse* use = plugin_of(choice.group->op)) return load_plugin(*choice.group, *use);
    Recipe recipe = recipe_for(choice);
    if (recipe.shared_bytes > chip_.shared_bytes) return nullptr;
    std::shared_ptr<const Module> module = module_for(recipe);
    return make_kernel(std::move(recipe), std::move(module), weights, chip_.sm >= 90);
  }

  std::optional<int64_t> first_mismatch(void* stream, const Comparison& comparison) override {
    const Driver& api = driver();
    const std::scoped_lock lock(comparing_);
    const Recipe recipe = comparison_recipe(comparison.dtype);
    std::shared_ptr<const Module>& module = comparers_[comparison.dtype];
    if (!module) module = module_for(recipe);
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
    const LaunchConfig config{.grid = {static_cast<unsigned>(8 * chip_.multiprocessors), 1, 1},
                              .block = {static_cast<unsigned>(recipe.threads), 1, 1},
                              .stream = stream};
    int64_t first = 0;
    check(api.memset_d8_async(verdict, 0xff, sizeof(first), stream), "run a kernel");
    check(api.launch_kernel_ex(&config, module->function(), arguments.data(), nullptr), "run a kernel");
    check(api.memcpy_async(&first, verdict, sizeof(first), stream), "run a kernel");
    check(api.stream_synchronize(stream), "run a kernel");
    return first < 0 ? std::nullopt : std::optional(first);
  }

 private:
  Recipe recipe_for(const KernelChoice& choice) const {
    const std::string_view name = family_name(choice.name);
    const auto* family = std::ranges::find(families, name, &Family::name);
    if (family == families.end()) fail("\"{}\" is no CUDA kernel of this version; build the plan again", choice.name);
    if (!takes(**family, *choice.group))
      fail("the CUDA kernel \"{}\" does not suit its layers; build the plan again", choice.name);
    const std::string_view settings =
        std::string_view(choice.name).substr(std::min(name.size() + 1, choice.name.size()));
    return (*family)->write(*choice.group, chip_, Settings::parse(settings));
  }

  std::unique_ptr<Kernel> load_plugin(const Group& group, const PluginUse& use) {
    if (use.shared_bytes > chip_.shared_bytes) {
      fail("{}: plugin \"{}\" asks for {} bytes of shared memory, but this GPU has {}", describe(group.origin),
           use.title(), use.shared_bytes, chip_.shared_bytes);
    }
    const Blob cubin = code_for(plugin_source(group));
    return make_plugin_kernel(group, std::make_shared<const Module>(cubin, use.entry, use.shared_bytes));
  }

  std::string key_of(const std::string& source) const {
    return digest(strf("{} {} {}", architecture(), kernel_sources_digest(), source));
  }

  std::optional<Blob> find_code(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = code_.find(key);
    return found == code_.end() ? std::nullopt : std::optional(found->second);
  }

  Blob code_for(const std::string& source, size_t instance = 0) {
    const std::string key = key_of(source);
    if (std::optional<Blob> known = find_code(key)) return *known;
    const std::string folder = environment("KILN_CUDA_KEEP");
    const auto compile = [&] { return compile_cubin(source, kernel_templates(), architecture(), instance); };
    Blob cubin = folder.empty() ? compile() : kept_or_compiled(strf("{}/{}", folder, key), source, compile);
    const std::scoped_lock lock(mutex_);
    return code_.emplace(key, std::move(cubin)).first->second;
  }

  void compile_in_parallel(const std::vector<const std::string*>& sources, const Log& log) {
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

  std::shared_ptr<const Module> module_for(const Recipe& recipe) {
    const Blob cubin = code_for(recipe.source);
    const std::scoped_lock lock(mutex_);
    std::weak_ptr<const Module>& slot = modules_[key_of(recipe.source)];
    std::shared_ptr<const Module> module = slot.lock();
    if (!module) slot = module = std::make_shared<const Module>(cubin, recipe.entry, recipe.shared_bytes);
    return module;
  }

  Chip chip_, proposing_for_;
  std::mutex mutex_;
  Code code_;
  std::map<std::string, std::weak_ptr<const Module>> modules_;
  std::mutex comparing_;
  std::map<DType, std::shared_ptr<const Module>> comparers_;
  std::shared_ptr<void> verdict_;
};

}  // namespace

std::string Chip::architecture() const { return strf("sm_{}{}", sm, sm == 90 ? "a" : ""); }

std::unique_ptr<GeneratedKernels> generated_kernels(const Chip& chip) { return std::make_unique<Catalog>(chip); }

}  // namespace kiln::cuda
