#include "compile/specialise.h"

#include <utility>

#include "compile/numerics.h"
#include "compile/tuner.h"
#include "core/files.h"
#include "graph/builder.h"
#include "import/self_contained.h"
#include "optimize/simplify.h"
#include "runtime/variants.h"

namespace kiln {
namespace {

std::string question_digest(const Graph& imported) {
  return digest(imported.question.value_or(Question{}).why + imported.text());
}

/// The plan's file may change or go while an engine lives.
KeptModel copied_to_memory(KeptModel model) {
  const auto copy = [](Blob& bytes) { release_pages(std::exchange(bytes, Blob::copy_of(bytes.view()))); };
  copy(model.source.bytes);
  model.source.external_data = std::make_shared<std::map<std::string, Blob>>(*model.source.external_data);
  for (auto& [location, bytes] : *model.source.external_data) copy(bytes);
  return model;
}

/// It outlives the call that was given a log, so it says nothing.
class VariantBuilder {
 public:
  VariantBuilder(const PlanData& plan, std::shared_ptr<Device> device, const std::optional<std::string>& timing_cache)
      : model_(copied_to_memory(*plan.model)),
        options_(plan.options),
        declared_(plan.graph->question->outputs),
        device_(std::move(device)),
        cache_(timing_cache, {}) {
    model_.options.plugins.insert(model_.options.plugins.end(), plan.plugins.begin(), plan.plugins.end());
  }

  std::unique_ptr<Graph> imported(const std::vector<Tensor>& answers) const {
    ImportOptions options = model_.options;
    options.answers = answers;
    return import_model(model_.source, options, {});
  }

  runtime::Variant build(const Graph& imported, const std::vector<Tensor>& answers) {
    try {
      if (!imported.question) check_outputs(imported);
      const std::shared_ptr<Graph> graph = simplify(imported);
      shield_answer(*graph, options_);
      pin_nodes(*graph, options_.keep_fp32);
      const Tuning tuning = tune(*graph, options_, device_->target(), device_.get(), cache_, false, {});
      return {std::make_shared<const runtime::Engine>(PlanData{graph, options_}, tuning, device_),
              imported.question.has_value(), answers};
    } catch (const Failure& failure) {
      throw failure.within(model_.source.name);
    }
  }

 private:
  /// The caller has been told the declared types, and reads the outputs as those.
  void check_outputs(const Graph& graph) const {
    if (graph.outputs.size() != declared_.size()) {
      fail("it has {} outputs for these inputs, but declares {}; fix the inputs that decide this with --set",
           graph.outputs.size(), declared_.size());
    }
    for (size_t i = 0; i < declared_.size(); ++i) {
      const auto& [name, dtype] = declared_[i];
      if (graph.outputs[i].value.dtype() == dtype) continue;
      fail("output \"{}\" was taken for {}, but comes out as {}; declare that type in the model", name, name_of(dtype),
           name_of(graph.outputs[i].value.dtype()));
    }
  }

  KeptModel model_;
  PlanOptions options_;
  std::vector<std::pair<std::string, DType>> declared_;
  std::shared_ptr<Device> device_;
  TimingCache cache_;
};

}  // namespace

std::shared_ptr<const KeptModel> keep_model(const Graph& imported, const ModelSource& source,
                                            const ImportOptions& options, const Log& log) {
  auto model = std::make_shared<const KeptModel>(KeptModel{self_contained(source), options, question_digest(imported)});
  log.warning(
      strf("{}: {}; so the plan keeps the model, and the first run with each new value chooses kernels (on a GPU, "
           "with NVRTC); to avoid that, fix the inputs behind it with --set or --shape",
           source.name, imported.question->why));
  return model;
}

void shield_answer(Graph& graph, const PlanOptions& options) {
  if (!graph.question) return;
  Value& answer = graph.outputs.at(0).value;
  if (options.half_io && answer.dtype() == DType::f32) answer = cast(answer, DType::f64);
  if (options.channels_last_io && answer.rank() == 4) answer = transpose(answer, {0, 3, 1, 2});
}

std::shared_ptr<const runtime::Engine> load_specialising(
    const PlanData& plan, const std::shared_ptr<Device>& device, const std::optional<std::string>& timing_cache,
    const std::function<std::shared_ptr<const runtime::Engine>()>& load_first, const Log& log) {
  ensure(plan.model != nullptr, "a plan has a question, but no model");
  const auto builder = std::make_shared<VariantBuilder>(plan, device, timing_cache);
  const std::unique_ptr<Graph> start = builder->imported({});
  runtime::Variant first;
  if (question_digest(*start) == plan.model->question_digest) {
    first = {load_first(), true};
  } else {
    log.warning(
        "importing the plan's model anew, since it was read by another version of Kiln; build it again here to save "
        "that time");
    first = builder->build(*start, {});
  }

  std::vector<Port> outputs = runtime::open_outputs(*plan.graph->question);
  for (Port& port : outputs) {
    if (plan.options.half_io && port.type.dtype == DType::f32) port.type.dtype = DType::f16;
  }
  const auto build = [builder](const std::vector<Tensor>& answers) {
    return builder->build(*builder->imported(answers), answers);
  };
  return std::make_shared<const runtime::Engine>(
      std::make_unique<const runtime::Variants>(std::move(first), std::move(outputs), build));
}

}  // namespace kiln
