// The families as one Target: ranks their proposals, and turns a chosen name into a kernel.
#include <algorithm>
#include <set>

#include "backend/cuda/codegen/code_store.h"
#include "backend/cuda/codegen/comparer.h"
#include "backend/cuda/codegen/family.h"
#include "backend/cuda/codegen/module.h"
#include "backend/cuda/codegen/plugin.h"
#include "backend/cuda/codegen/templates.h"
#include "backend/cuda/codegen/writer.h"
#include "backend/cuda/preprocessor.h"
#include "core/error.h"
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

class Catalog final : public GeneratedKernels {
 public:
  explicit Catalog(const Chip& chip)
      : chip_(chip), proposing_for_(chip), store_(chip.architecture()), comparer_(store_, chip.multiprocessors) {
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
        plugin_code(*choice.group, [&] { return store_.code_for(source); });
        sources.emplace(store_.key_of(source), source);
        continue;
      }
      Recipe recipe = recipe_for(choice);
      sources.emplace(store_.key_of(recipe.source), std::move(recipe.source));
    }
    return store_.code_for_all(sources, log);
  }

  Code compile_preprocessing() override {
    return {{store_.key_of(preprocessing_source), store_.code_for(preprocessing_source)}};
  }

  void adopt(const Code& code) override { store_.adopt(code); }

  std::unique_ptr<Kernel> load(const KernelChoice& choice, Weights& weights) override {
    if (const PluginUse* use = plugin_of(choice.group->op)) return load_plugin(*choice.group, *use);
    Recipe recipe = recipe_for(choice);
    if (recipe.shared_bytes > chip_.shared_bytes) return nullptr;
    std::shared_ptr<const Module> module = store_.module_for(recipe);
    return make_kernel(std::move(recipe), std::move(module), weights, chip_.sm >= 90);
  }

  std::optional<int64_t> first_mismatch(void* stream, const Comparison& comparison) override {
    return comparer_.first_mismatch(stream, comparison);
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
    const Blob cubin = store_.code_for(plugin_source(group));
    return make_plugin_kernel(group, std::make_shared<const Module>(cubin, use.entry, use.shared_bytes));
  }

  Chip chip_, proposing_for_;
  CodeStore store_;
  Comparer comparer_;
};

}  // namespace

std::string Chip::architecture() const { return strf("sm_{}{}", sm, sm == 90 ? "a" : ""); }

std::unique_ptr<GeneratedKernels> generated_kernels(const Chip& chip) { return std::make_unique<Catalog>(chip); }

}  // namespace kiln::cuda
