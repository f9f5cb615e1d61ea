#include "diagnose/reduction.h"

#include <algorithm>
#include <set>

#include "backend/cpu/system.h"
#include "diagnose/truth.h"
#include "import/onnx/excerpt.h"
#include "reference/parallel.h"
#include "reference/reference.h"

namespace kiln::diagnose {
namespace {

constexpr size_t most_removals_tried = 48;

class Reducer {
 public:
  using Nodes = onnx::Excerpts::Nodes;

  Reducer(const ModelSource& source, const DiffRequest& request, const Suspicion& fault)
      : excerpts(source), source_(source), request_(request), fault_(fault) {}

  /// Of all the tensors that these nodes touch, from a run of the whole model.
  bool learn_values(const Nodes& nodes) {
    ImportOptions options = request_.import;
    options.outputs = excerpts.tensors_of(nodes);
    Tensors inputs;
    for (const auto& [name, value] : request_.inputs)
      inputs.emplace(name, in_model_order(value, request_.settings.options));
    return unless_refused([&] {
      const int threads = request_.settings.device.threads;
      const reference::Threads lent(threads > 0 ? threads : cpu::usable_cores());
      const std::unique_ptr<Graph> graph = import_for(source_, options, inputs, {});
      const std::vector<Tensor> outputs = reference::run(*graph, inputs);
      const std::vector<bool> varies =
          descendants(*graph, [](const Node& node) { return std::holds_alternative<Input>(node.op); });
      for (size_t i = 0; i < outputs.size(); ++i) {
        values_.insert_or_assign(graph->outputs[i].name, outputs[i]);
        if (varies[graph->outputs[i].value.id()]) varying_.insert(graph->outputs[i].name);
      }
      return true;
    });
  }

  std::optional<Reduced> showing_fault(const Nodes& nodes) const {
    auto [model, inputs] =
        excerpts.write(nodes, values_, [&](const std::string& name) { return varying_.contains(name); });
    DiffRequest part{
        {.fallback = request_.import.fallback, .plugins = request_.import.plugins}, request_.settings, inputs};
    PlanOptions& options = part.settings.options;
    options.half_io = options.channels_last_io = false;
    options.dims.clear();
    part.settings.samples = nullptr;
    const bool shows = unless_refused([&] {
      const Diff diff = diff_model({Blob::copy_of(model), "a part of the model"}, part, {});
      return diff.first_bad() != nullptr && diff.first_bad()->cause == fault_.cause &&
             diff.first_bad()->node == fault_.node;
    });
    return shows ? std::optional(Reduced{std::move(model), std::move(inputs), nodes.size()}) : std::nullopt;
  }

  const onnx::Excerpts excerpts;

 private:
  /// A cut may fall where no tensor can stand, as in a sequence.
  static bool unless_refused(const std::function<bool()>& work) {
    try {
      return work();
    } catch (const Failure& failure) {
      if (failure.fault() != Fault::input) throw;
      return false;
    }
  }

  const ModelSource& source_;
  const DiffRequest& request_;
  const Suspicion& fault_;
  Tensors values_;
  std::set<std::string> varying_;
};

}  // namespace

std::optional<Reduced> reduce_model(const ModelSource& source, const DiffRequest& request, const Suspicion& fault,
                                    const Log& log) {
  std::vector<std::string> names{fault.node};
  for (const auto& node : fault.fused) names.push_back(node->name);
  Reducer reducer(source, request, fault);
  const auto [all, named] = reducer.excerpts.by_distance_from(names);
  Reducer::Nodes nodes;
  std::optional<Reduced> best;
  for (size_t more = 4; !best && nodes.size() < all.size(); more *= 3) {
    log.progress("reducing", nodes.size(), all.size());
    nodes.assign(all.begin(), all.begin() + static_cast<int64_t>(std::min(named + more, all.size())));
    if (reducer.learn_values(nodes)) best = reducer.showing_fault(nodes);
  }
  size_t tried = 0;
  for (size_t at = nodes.size(); best && at-- > 0 && nodes.size() > 1 && tried < most_removals_tried;) {
    log.progress("reducing", tried++, most_removals_tried);
    Reducer::Nodes fewer = nodes;
    fewer.erase(fewer.begin() + static_cast<int64_t>(at));
    if (std::optional<Reduced> smaller = reducer.showing_fault(fewer)) {
      best = std::move(smaller);
      nodes = std::move(fewer);
      at = nodes.size();
    }
  }
  log.progress("reducing", 1, 1);
  return best;
}

}  // namespace kiln::diagnose
