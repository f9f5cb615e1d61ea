#include "backend/cuda/codegen/module.h"

#include <algorithm>
#include <cstring>

#include "backend/cuda/generated.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

constexpr size_t packed_operand = 1;

class RecipeLaunch final : public StreamLaunch {
 public:
  RecipeLaunch(const Recipe& recipe, std::shared_ptr<const Module> module, const Arguments& arguments,
               const std::byte* packed, bool overlaps, const Phases::Launch* phase = nullptr)
      : module_(std::move(module)), cluster_(static_cast<unsigned>(recipe.cluster)), overlaps_(overlaps) {
    const int64_t blocks = phase != nullptr ? phase->blocks : recipe.blocks.evaluate(arguments.sizes);
    if (blocks > INT32_MAX) fail("a layer is too large for one GPU launch; use a smaller batch");
    config_.grid[0] = static_cast<unsigned>(blocks);
    config_.block[0] = static_cast<unsigned>(recipe.threads);
    config_.shared_bytes = static_cast<unsigned>(recipe.shared_bytes);

    if (recipe.tensor_map) append(recipe.tensor_map(arguments));
    for (size_t i = 0; i < arguments.inputs.size(); ++i) {
      append<const void*>(i == packed_operand && recipe.packing ? packed : arguments.inputs[i].data);
    }
    append(arguments.output.data);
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
  PhasedLaunch(const Recipe& recipe, const std::shared_ptr<const Module>& module, const Arguments& arguments,
               bool overlaps)
      : overlaps_(overlaps) {
    for (const Phases::Launch& phase : recipe.phases(arguments.sizes).launches) {
      if (phase.blocks > 0) launches_.emplace_back(recipe, module, arguments, nullptr, overlaps, &phase);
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
    if (const std::optional<Packing>& packing = recipe_.packing) {
      packed_ = weights.packed(packing->view, packing->format, packing->bytes,
                               [&](std::byte* to) { packing->fill(weights.host(packing->view), to); });
    }
  }

  bool packs(size_t input) const override { return input == packed_operand && recipe_.packing; }
  bool applies(const Bindings& sizes) const override { return guards_hold(recipe_, sizes); }
  size_t scratch_bytes(const Bindings& sizes) const override {
    return recipe_.phases ? recipe_.phases(sizes).scratch_bytes : 0;
  }

  std::unique_ptr<Launch> bind(const Arguments& arguments) const override {
    if (recipe_.phases) return std::make_unique<PhasedLaunch>(recipe_, module_, arguments, overlaps_);
    return std::make_unique<RecipeLaunch>(recipe_, module_, arguments, packed_, overlaps_);
  }

 private:
  Recipe recipe_;
  std::shared_ptr<const Module> module_;
  const std::byte* packed_ = nullptr;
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
