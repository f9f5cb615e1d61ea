#include "backend/cuda/codegen/plugin.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "backend/cuda/generated.h"
#include "backend/cuda/nvrtc.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

constexpr std::string_view parameter_test = R"(
namespace kiln_parameters {
template <class T> constexpr char letter = '?';
template <class T> constexpr char letter<T*> = 'p';
template <> constexpr char letter<long long> = 'i';
template <> constexpr char letter<long> = 'i';
template <> constexpr char letter<float> = 'f';
template <class Function> struct Of;
template <class... T> struct Of<void(T...)> {
  static constexpr bool are(const char* letters) { return (true && ... && (*letters++ == letter<T>)) && !*letters; }
};
}
)";

std::string plugin_title(const Group& group) {
  return strf("{}: plugin \"{}\"", describe(group.origin), plugin_of(group.op)->title());
}

class SourceLaunch final : public StreamLaunch {
 public:
  SourceLaunch(const Group& group, std::shared_ptr<const Module> module, const Arguments& arguments)
      : module_(std::move(module)), title_(plugin_title(group)) {
    const PluginUse& use = *plugin_of(group.op);
    const Ints grid = evaluate(use.grid, arguments.sizes);
    const Ints block = evaluate(use.block, arguments.sizes);
    const auto within = [](const Ints& sizes, int64_t least, const Ints& greatest) {
      return std::ranges::equal(sizes, greatest,
                                [&](int64_t size, int64_t most) { return size >= least && size <= most; });
    };
    if (!within(grid, 0, {INT32_MAX, UINT16_MAX, UINT16_MAX}) || !within(block, 1, {1024, 1024, 64}) ||
        element_count(block) > 1024) {
      fail("{} asks for [{}] blocks of [{}] threads, which no GPU can launch", title_, join(grid, ", "),
           join(block, ", "));
    }
    std::ranges::copy(grid, config_.grid.begin());
    std::ranges::copy(block, config_.block.begin());
    config_.shared_bytes = static_cast<unsigned>(use.shared_bytes);

    const auto add_pointer = [&](const void* address) { values_.push_back(std::bit_cast<uint64_t>(address)); };
    for (size_t i = 0; i < group.views().size(); ++i) add_pointer(arguments.view(i).data);
    for (const int64_t gap : use.gaps) values_.insert(values_.begin() + gap, 0);
    if (use.scratch_bytes != 0) add_pointer(arguments.scratch);
    for (const int64_t size : evaluate(use.sizes, arguments.sizes)) values_.push_back(size);
    for (int64_t i = 0; i < use.reals.count(); ++i) {
      values_.push_back(std::bit_cast<uint32_t>(static_cast<float>(use.reals.real_at(i))));
    }
    for (uint64_t& value : values_) parameters_.push_back(&value);
  }

  /// It never starts early, as it does not wait for the kernel before it.
  void issue(void* stream, bool /*overlap*/) override {
    if (is_empty()) return;
    LaunchConfig config = config_;
    config.stream = stream;
    const Result result = driver().launch_kernel_ex(&config, module_->function(), parameters_.data(), nullptr);
    if (result != Result::success) check(result, strf("launch the kernel of {}", title_));
  }

  bool is_one_kernel() const override { return true; }

 private:
  bool is_empty() const { return std::ranges::count(config_.grid, 0U) > 0; }

  std::shared_ptr<const Module> module_;
  std::string title_;
  LaunchConfig config_;
  std::vector<uint64_t> values_;  ///< A float is in the low bytes.
  std::vector<void*> parameters_;
};

class SourceKernel final : public Kernel {
 public:
  SourceKernel(const Group& group, std::shared_ptr<const Module> module) : group_(group), module_(std::move(module)) {}

  size_t scratch_bytes(const Bindings& sizes) const override {
    return plugin_of(group_.op)->scratch_bytes.evaluate(sizes);
  }
  std::unique_ptr<Launch> bind(const Arguments& arguments) const override {
    return std::make_unique<SourceLaunch>(group_, module_, arguments);
  }

 private:
  const Group& group_;
  std::shared_ptr<const Module> module_;
};

}  // namespace

std::string plugin_source(const Group& group) {
  const PluginUse& use = *plugin_of(group.op);
  const size_t inputs = group.operands.size() + use.gaps.size();
  const size_t scratch = use.scratch_bytes != 0 ? 1 : 0;
  const std::string letters = std::string(inputs + use.outputs.size() + scratch, 'p') +
                              std::string(use.sizes.size(), 'i') + std::string(use.reals.count(), 'f');
  return strf(
      "{}\n{}static_assert(kiln_parameters::Of<decltype({})>::are(\"{}\"),\n"
      "  \"the kernel must take pointers to {} inputs, {} outputs and {} scratch, then {} long long and {} float\");\n",
      use.source, parameter_test, use.entry, letters, inputs, use.outputs.size(), scratch, use.sizes.size(),
      use.reals.count());
}

Blob plugin_code(const Group& group, const std::function<Blob()>& compile) {
  const std::string& entry = plugin_of(group.op)->entry;
  try {
    Blob cubin = compile();
    if (cubin.view().find(".text." + entry + '\0') != std::string_view::npos) return cubin;
  } catch (const CompileError& error) {
    fail("{} does not compile:\n{}", plugin_title(group), error.log());
  }
  fail("{} must declare {} as extern \"C\" __global__", plugin_title(group), entry);
}

std::unique_ptr<Kernel> make_plugin_kernel(const Group& group, std::shared_ptr<const Module> module) {
  return std::make_unique<SourceKernel>(group, std::move(module));
}

}  // namespace kiln::cuda
