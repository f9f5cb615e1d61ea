#include "backend/cuda/codegen/module.h"

#include <algorithm>
#include <cstring>

#include "backend/cuda/codegen/family.h"
#include "backend/cuda/generated.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

/// As in `hints.cuh`.
struct Upcoming {
  const std::byte* data = nullptr;
  uint32_t bytes = 0, share = 0;
};

/// The largest regions, each shared out among the blocks that start first.
std::array<Upcoming, most_upcoming> share_out(std::vector<Region> regions, int64_t blocks) {
  constexpr int64_t most_fetchers = 128;
  constexpr int64_t grain = 2048;
  std::ranges::stable_sort(regions, std::greater<>(), &Region::bytes);
  std::array<Upcoming, most_upcoming> shared;
  for (size_t i = 0; i < std::min(regions.size(), shared.size()); ++i) {
    const auto bytes = static_cast<int64_t>(std::min<size_t>(regions[i].bytes, INT32_MAX) / 16 * 16);
    const int64_t share = round_up(divide_up(bytes, std::clamp<int64_t>(blocks, 1, most_fetchers)), grain);
    shared.at(i) = {regions[i].data, static_cast<uint32_t>(bytes), static_cast<uint32_t>(share)};
  }
  return shared;
}

/// By their places in `Group::views`.
using Packed = std::map<size_t, const std::byte*>;

class RecipeLaunch final : public StreamLaunch {
 public:
  RecipeLaunch(const Recipe& recipe, std::shared_ptr<const Module> module, const Arguments& arguments,
               const Packed& packed, bool overlaps, const Phases::Launch* phase = nullptr)
      : module_(std::move(module)), cluster_(static_cast<unsigned>(recipe.cluster)), overlaps_(overlaps) {
    const int64_t blocks = phase != nullptr ? phase->blocks : recipe.blocks.evaluate(arguments.sizes);
    if (blocks > INT32_MAX) fail("a layer is too large for one GPU launch; use a smaller batch");
    config_.grid[0] = static_cast<unsigned>(blocks);
    config_.block[0] = static_cast<unsigned>(recipe.threads);
    config_.shared_bytes = static_cast<unsigned>(recipe.shared_bytes);

    for (const auto& encode : recipe.tensor_maps) append(encode(arguments));
    for (size_t i = 0; i <= arguments.inputs.size() + arguments.earlier.size(); ++i) {
      append<const void*>(packed.contains(i) ? packed.at(i) : arguments.view(i).data);
    }
    append<int64_t>(arguments.backwards ? 1 : 0);
    append(share_out(arguments.upcoming, blocks));
    if (phase != nullptr) {
      for (const size_t area : phase->areas) append<void*>(arguments.scratch + area);
      append(phase->phase);
      append(phase->number);
    }
    for (const int64_t size : evaluate(recipe.sizes, arguments.sizes)) {
      if (recipe.wide_index) {
        append(size);
      } else {
        append(static_cast<int32_t>(size));
      }
    }
    parameters_.resize(parameters_.size() + sizeof(TensorMap));  // The driver also reads the struct's padding.
  }

  void issue(void* stream, bool overlap) override {
    std::array<LaunchAttribute, 2> attributes;
    LaunchConfig config = config_;
    config.stream = stream;
    config.attributes = attributes.data();
    if (cluster_ > 1) attributes.at(config.attribute_count++) = LaunchAttribute::cluster(cluster_);
    if (overlap && overlaps_) attributes.at(config.attribute_count++) = LaunchAttribute::overlap();
    void* parameters = parameters_.data();
    check(driver().launch_kernel_ex(&config, module_->function(), &parameters, nullptr), "launch a kernel");
  }

  bool cooperates() const override { return overlaps_; }
  bool is_one_kernel() const override { return true; }

 private:
  template <class T>
  void append(const T& value) {
    parameters_.resize(parameters_.size() + sizeof(T));
    std::memcpy(parameters_.data() + parameters_.size() - sizeof(T), static_cast<const void*>(&value), sizeof(T));
  }

  std::shared_ptr<const Module> module_;
  LaunchConfig config_;
  unsigned cluster_;
  bool overlaps_;
  std::vector<std::byte> parameters_;
};

class PhasedLaunch final : public StreamLaunch {
 public:
  PhasedLaunch(const Recipe& recipe, const std::shared_ptr<const Module>& module, Arguments arguments,
               const Packed& packed, bool overlaps)
      : overlaps_(overlaps) {
    for (const Phases::Launch& phase : recipe.phases(arguments.sizes).launches) {
      if (phase.blocks <= 0) continue;
      launches_.emplace_back(recipe, module, arguments, packed, overlaps, &phase);
      arguments.upcoming.clear();
    }
  }

  void issue(void* stream, bool overlap) override {
    for (RecipeLaunch& launch : launches_) launch.issue(stream, overlap);
  }

  bool cooperates() const override { return overlaps_; }

 private:
  std::vector<RecipeLaunch> launches_;
  bool overlaps_;
};

class RecipeKernel final : public Kernel {
 public:
  RecipeKernel(Recipe recipe, std::shared_ptr<const Module> module, Weights& weights, bool overlaps)
      : recipe_(std::move(recipe)), module_(std::move(module)), overlaps_(overlaps) {
    recipe_.source = {};
    for (const Packing& packing : recipe_.packings) {
      packed_[packing.pointer] = weights.packed(packing.view, packing.format, packing.bytes,
                                                [&](std::byte* to) { packing.fill(weights.host(packing.view), to); });
    }
  }

  bool packs(size_t input) const override { return packed_.contains(input); }
  bool applies(const Bindings& sizes) const override { return guards_hold(recipe_, sizes); }
  size_t scratch_bytes(const Bindings& sizes) const override {
    return recipe_.phases ? recipe_.phases(sizes).scratch_bytes : 0;
  }

  std::unique_ptr<Launch> bind(const Arguments& arguments) const override {
    if (recipe_.phases) return std::make_unique<PhasedLaunch>(recipe_, module_, arguments, packed_, overlaps_);
    return std::make_unique<RecipeLaunch>(recipe_, module_, arguments, packed_, overlaps_);
  }

 private:
  Recipe recipe_;
  std::shared_ptr<const Module> module_;
  Packed packed_;
  bool overlaps_;
};

}  // namespace

Module::Module(const Blob& cubin, const std::string& entry, int64_t shared_bytes) : context_(current_context()) {
  const Driver& api = driver();
  check(api.module_load_data(&module_, cubin.data.get()), "load a kernel");
  try {
    check(api.module_get_function(&function_, module_, entry.c_str()), "find a kernel in its module");
    if (shared_bytes > 0) {
      check(api.func_set_attribute(function_, FunctionAttribute::max_dynamic_shared_bytes,
                                   static_cast<int>(shared_bytes)),
            "give a kernel its shared memory");
      // Neighbours that agree on the split of L1 can share a multiprocessor, which dependent launch needs.
      check(api.func_set_attribute(function_, FunctionAttribute::preferred_shared_carveout, 100),
            "give a kernel its shared memory");
    }
  } catch (...) {
    api.module_unload(module_);
    throw;
  }
}

Module::~Module() {
  const ContextScope scope(context_);
  driver().module_unload(module_);
}

bool guards_hold(const Recipe& recipe, const Bindings& sizes) {
  return std::ranges::all_of(
      recipe.guards, [&](const Guard& guard) { return guard.value.evaluate(sizes) <= guard.limit.evaluate(sizes); });
}

std::unique_ptr<Kernel> make_kernel(Recipe recipe, std::shared_ptr<const Module> module, Weights& weights,
                                    bool overlaps) {
  return std::make_unique<RecipeKernel>(std::move(recipe), std::move(module), weights, overlaps);
}

}  // namespace kiln::cuda
