#include "planting.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "backend/devices.h"
#include "backend/preprocessor.h"
#include "graph/builder.h"

namespace kiln::testing {
namespace {

bool comes_from(const Origin& origin, const std::string& node) {
  return std::ranges::count(origin, node, &SourceNode::name) > 0;
}

void spoil(const Strided& output) {
  Tensor values(DType::f32, output.shape);
  copy_elements(output, values.strided());
  for (int64_t i = 0; i < values.count(); i += 7) values.set_real(i, values.real_at(i) / 2);
  copy_elements(values.strided(), output);
}

class WrongKernel final : public Kernel {
 public:
  WrongKernel(std::unique_ptr<Kernel> right, Device& device) : right_(std::move(right)), device_(device) {}

  bool packs(size_t input) const override { return right_->packs(input); }
  bool applies(const Bindings& sizes) const override { return right_->applies(sizes); }
  size_t scratch_bytes(const Bindings& sizes) const override { return right_->scratch_bytes(sizes); }
  std::unique_ptr<Launch> bind(const Arguments& arguments) const override {
    const auto work = [this, arguments](void* /*stream*/) {
      const std::unique_ptr<Queue> queue = device_.make_queue();
      std::vector<std::unique_ptr<Launch>> launches;
      launches.push_back(right_->bind(arguments));
      queue->run(*queue->record(std::move(launches)));
      spoil(arguments.output);
    };
    return device_.launch_of(work, "a wrong kernel");
  }

 private:
  std::unique_ptr<Kernel> right_;
  Device& device_;
};

class FlawedCpu final : public Device {
 public:
  explicit FlawedCpu(std::string node) : node_(std::move(node)) {}

  Target& target() override { return cpu_->target(); }
  std::string id() const override { return cpu_->id(); }
  std::string description() const override { return cpu_->description(); }
  bool is_host() const override { return true; }
  Peak peak(Precision precision) override { return cpu_->peak(precision); }
  Memory allocate(size_t bytes) override { return cpu_->allocate(bytes); }
  std::unique_ptr<Queue> make_queue() override { return cpu_->make_queue(); }
  std::unique_ptr<Preprocessor> make_preprocessor() override { return cpu_->make_preprocessor(); }
  std::optional<int64_t> first_mismatch(Queue& queue, const Comparison& comparison) override {
    return cpu_->first_mismatch(queue, comparison);
  }
  std::unique_ptr<Kernel> load(const KernelChoice& choice, Weights& weights) override {
    std::unique_ptr<Kernel> kernel = cpu_->load(choice, weights);
    if (!kernel || !comes_from(choice.group->origin, node_)) return kernel;
    return std::make_unique<WrongKernel>(std::move(kernel), *cpu_);
  }

 private:
  std::shared_ptr<Device> cpu_ = open_cpu(1);
  std::string node_;
};

std::string& rewritten_node() {
  static std::string name;
  return name;
}

Rewrite sum_as_maximum(Value value, const Usage& /*usage*/) {
  const auto* map = value.as<Map>();
  const bool adds = map != nullptr && map->expr.result().fn == Fn::add && value.node().inputs.size() == 2;
  return adds && comes_from(value.node().origin, rewritten_node()) ? kiln::apply(Fn::max, value.node().inputs)
                                                                   : Rewrite();
}

}  // namespace

void plant_wrong_kernel(const std::string& node, BuildSettings& settings) {
  settings.device.opened = std::make_shared<FlawedCpu>(node);
  settings.options.effort = 0;  // The tuner would find it out.
}

void plant_wrong_rewrite(const std::string& node, BuildSettings& settings) {
  rewritten_node() = node;
  settings.further_rules = {{"sum as maximum", sum_as_maximum}};
}

}  // namespace kiln::testing
