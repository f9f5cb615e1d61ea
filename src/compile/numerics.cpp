#include "compile/numerics.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <map>
#include <queue>
#include <ranges>
#include <utility>

#include "compile/tuner.h"
#include "core/distance.h"
#include "runtime/engine_state.h"
#include "runtime/observed_step.h"

namespace kiln {
namespace {

using Keep = Numerics::Keep;

/// Inputs that no sample stood for may go somewhat further.
constexpr float highest_in_half = largest_f16 * 7 / 8;
constexpr float lowest_in_half = 0x1p-14F;
/// Of the tolerance. Tuned kernels round in other places than those of the search.
constexpr double share_aimed_at = 0.7;
constexpr size_t most_searched_samples = 8;
constexpr int most_probes = 128;
constexpr size_t most_releases = 48;

bool matches(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  name.remove_prefix(star);
  pattern.remove_prefix(star + 1);
  for (size_t end = 0; (end = pattern.find('*')) != std::string_view::npos; pattern.remove_prefix(end + 1)) {
    const size_t at = name.find(pattern.substr(0, end));
    if (at == std::string_view::npos) return false;
    name.remove_prefix(at + end);
  }
  return name.ends_with(pattern);
}

bool is_view(const Node& node) {
  return std::holds_alternative<Identity>(node.op) || std::holds_alternative<Reindex>(node.op) ||
         std::holds_alternative<Reshape>(node.op) || std::holds_alternative<Stretch>(node.op);
}

bool holds_fp32(const Node& node) { return node.type.dtype == DType::f32; }

/// Gives each node that computes in FP32 operands in FP32, and each view the type of what it shows.
void spread_keeping(const std::vector<Node*>& nodes) {
  const auto keep_as_operand = [](Value value) {
    Numerics& numerics = value.node().numerics;
    if (holds_fp32(value.node()) && numerics.keep == Keep::none) numerics.keep = Keep::operand;
  };
  for (Node* node : nodes) {
    if (node->numerics.keep == Keep::operand) node->numerics.keep = Keep::none;
  }
  for (const Node* node : nodes | std::views::reverse) {
    const bool only_moves = is_view(*node) || std::holds_alternative<Concat>(node->op);
    if (node->numerics.computes_in_fp32() || (node->numerics.keep == Keep::operand && only_moves)) {
      std::ranges::for_each(node->inputs, keep_as_operand);
    }
  }
  for (Node* node : nodes) {
    if (is_view(*node) && node->inputs[0].node().numerics.keep != Keep::none) keep_as_operand(Value(node));
  }
}

void widen(Numerics& range, float least, float greatest) {
  if (least > greatest) return;
  const bool known = range.measured();
  range.least = known ? std::min(range.least, least) : least;
  range.greatest = known ? std::max(range.greatest, greatest) : greatest;
}

void widen(Numerics& range, const Tensor& tensor) {
  float least = INFINITY;
  float greatest = -INFINITY;
  for (const Tensor values = tensor.converted(DType::f32); const float value : values.values<float>()) {
    if (!std::isfinite(value)) continue;
    least = std::min(least, value);
    greatest = std::max(greatest, value);
  }
  widen(range, least, greatest);
}

class Calibration {
 public:
  Calibration(std::shared_ptr<Graph> graph, PlanOptions options, const Samples& samples, std::shared_ptr<Device> device,
              const Log& log)
      : graph_(std::move(graph)),
        nodes_(all_nodes(*graph_)),
        options_(std::move(options)),
        samples_(samples),
        device_(std::move(device)),
        log_(log) {
    options_.effort = 0;
    options_.vendor_libraries = false;
    options_.memory_limit = 0;
    options_.simulates_gpu = true;
  }

  void measure_ranges() {
    PlanOptions unfused = options_;
    unfused.precision = Precision::fp32;
    unfused.fuses = false;
    runtime::Context context(engine_with_numbered_tensors(unfused));
    const StagedSchedule& schedule = context.engine().loaded().schedule;
    for (const Stage& stage : schedule.stages) {
      for (const auto& [buffer, variable] : stage.inputs) {
        const size_t place = std::ranges::find(schedule.main.parameters, variable) - schedule.main.parameters.begin();
        if (place < graph_->inputs().size()) inputs_by_buffer_[buffer] = &graph_->inputs()[place].node();
      }
    }
    context.observe([&](const runtime::ObservedStep& step) { note_ranges(step); });
    for (size_t sample = 0; sample < samples_.count; ++sample) {
      log_.progress("calibrating", sample, samples_.count);
      if (!samples_.feed(sample, context, samples_.preprocessing)) continue;
      Answer answer{sample, outputs_of(context)};
      if (options_.tolerance > 0) answers_.push_back(std::move(answer));
      ++usable_;
    }
    log_.progress("calibrating", samples_.count, samples_.count);
    if (usable_ == 0) fail("there is no sample to calibrate with");
    for (Node* node : nodes_) {
      if (!is_view(*node) && !std::holds_alternative<Concat>(node->op)) continue;
      for (const Value input : node->inputs)
        widen(node->numerics, input.node().numerics.least, input.node().numerics.greatest);
    }
  }

  void keep_outside_half_range() {
    for (Node* node : nodes_) {
      Numerics& numerics = node->numerics;
      if (!holds_fp32(*node) || !numerics.measured() || numerics.computes_in_fp32() || is_view(*node)) continue;
      if (numerics.magnitude() > highest_in_half) numerics.keep = Keep::overflow;
      if (numerics.magnitude() > 0 && numerics.magnitude() < lowest_in_half) numerics.keep = Keep::underflow;
    }
    spread_keeping(nodes_);
  }

  /// Errors add roughly as squares. So it splits the run of nodes that errs most by itself, until that is two nodes or
  /// the probes are spent, and then keeps it in FP32. At last it lets go of each node that turns out not to be needed.
  void keep_until_tolerance() {
    std::vector<Node*> open;
    std::ranges::copy_if(nodes_, std::back_inserter(open), [](const Node* node) {
      return !node->numerics.computes_in_fp32() && !node->inputs.empty() && !is_view(*node) && !is_control(node->op);
    });
    std::vector<Keep> before(open.size());
    std::ranges::transform(open, before.begin(), [](const Node* node) { return node->numerics.keep; });
    std::vector<bool> kept(open.size());
    const auto error_keeping = [&](const auto& keeps, size_t most_samples) {
      for (size_t i = 0; i < open.size(); ++i) open[i]->numerics.keep = keeps(i) ? Keep::tolerance : before[i];
      spread_keeping(nodes_);
      return worst_error(most_samples);
    };
    const auto error_now = [&] { return error_keeping([&](size_t i) { return kept[i]; }, SIZE_MAX); };
    int probes = 0;
    const auto probed = [&](size_t first, size_t end) {
      log_.progress("meeting the tolerance", std::min(++probes, most_probes), most_probes);
      return Run{error_keeping([&](size_t i) { return i < first || i >= end; }, most_searched_samples), first, end};
    };

    const double aim = share_aimed_at * options_.tolerance;
    double error = error_now();
    std::priority_queue<Run> runs;
    runs.push({error, 0, open.size()});
    while (!(error <= aim) && !runs.empty()) {
      const auto [own_error, first, end] = runs.top();
      runs.pop();
      if (end - first > 2 && probes < most_probes) {
        // A tensor stays narrow only between two nodes that both are, so the halves share one.
        const size_t middle = (first + end) / 2;
        runs.push(probed(first, middle + 1));
        runs.push(probed(middle, end));
        continue;
      }
      std::fill(kept.begin() + static_cast<int64_t>(first), kept.begin() + static_cast<int64_t>(end), true);
      error = error_now();
    }
    for (size_t i = 0, tries = 0; i < kept.size() && tries < most_releases && error <= aim; ++i) {
      if (!kept[i]) continue;
      ++tries;
      kept[i] = false;
      kept[i] = !(error_now() <= aim);
    }
    error = error_now();
    log_.progress("meeting the tolerance", most_probes, most_probes);
    if (!(error <= options_.tolerance)) {
      fail("even with every node in FP32 the outputs are off by {:.2g}, so --tolerance {} cannot be met; raise it",
           error, options_.tolerance);
    }
    log_.info(strf("on the samples, the outputs are within {:.2g} of those in FP32", error));
  }

  void report() const {
    for (const Keep keep : {Keep::overflow, Keep::underflow, Keep::tolerance}) {
      const auto has_reason = [&](const Node* node) { return node->numerics.keep == keep; };
      const auto first = std::ranges::find_if(nodes_, has_reason);
      if (first == nodes_.end()) continue;
      log_.info(strf("keeping {} in FP32 for {}, from {} on; `kiln inspect` lists them",
                     std::ranges::count_if(nodes_, has_reason), name_of(keep), describe((*first)->origin)));
    }
    log_.info(strf("calibrated on {} sample{}", usable_, usable_ == 1 ? "" : "s"));
  }

 private:
  struct Answer {
    size_t sample = 0;
    std::vector<Tensor> outputs;
  };
  struct Run {
    double error = 0;
    size_t first = 0, end = 0;
    auto operator<=>(const Run&) const = default;
  };

  std::shared_ptr<const runtime::Engine> engine_for(const PlanOptions& options) {
    const Tuning tuning = tune(*graph_, options, device_->target(), device_.get(), no_cache_, false, {});
    return std::make_shared<const runtime::Engine>(PlanData{graph_, options}, tuning, device_);
  }

  /// Each of its groups then says which node it holds.
  std::shared_ptr<const runtime::Engine> engine_with_numbered_tensors(const PlanOptions& options) {
    std::vector<std::vector<std::string>> names;
    for (Node* node : nodes_) names.push_back(std::exchange(node->names, {std::to_string(names.size())}));
    auto engine = engine_for(options);
    for (size_t i = 0; i < nodes_.size(); ++i) nodes_[i]->names = std::move(names[i]);
    return engine;
  }

  void note_ranges(const runtime::ObservedStep& step) {
    if (!step.group.holdings.empty()) {
      Node& node = *nodes_.at(std::stoul(step.group.holdings[0].names[0]));
      if (holds_fp32(node)) widen(node.numerics, step.read(step.group.output));
    }
    for (const View* view : step.group.views()) {
      const auto input = inputs_by_buffer_.find(view->buffer);
      if (input != inputs_by_buffer_.end() && holds_fp32(*input->second))
        widen(input->second->numerics, step.read(*view));
    }
  }

  static std::vector<Tensor> outputs_of(runtime::Context& context) {
    context.enqueue();
    std::vector<Tensor> outputs;
    while (outputs.size() < context.engine().outputs().size()) {
      const Tensor lent = context.output(outputs.size());
      outputs.emplace_back(lent.dtype(), lent.shape(), Blob::copy_of(lent.bytes().view()));
    }
    return outputs;
  }

  double worst_error(size_t most_samples) {
    runtime::Context context(engine_for(options_));
    double worst = 0;
    for (size_t i = 0; i < std::min(answers_.size(), most_samples); ++i) {
      samples_.feed(answers_[i].sample, context, samples_.preprocessing);
      const std::vector<Tensor> outputs = outputs_of(context);
      for (size_t k = 0; k < outputs.size(); ++k) worst = std::max(worst, distance(outputs[k], answers_[i].outputs[k]));
    }
    return worst;
  }

  std::shared_ptr<Graph> graph_;
  std::vector<Node*> nodes_;
  PlanOptions options_;
  const Samples& samples_;
  std::shared_ptr<Device> device_;
  const Log& log_;
  TimingCache no_cache_{"", {}};
  std::map<int, Node*> inputs_by_buffer_;
  std::vector<Answer> answers_;
  size_t usable_ = 0;
};

}  // namespace

std::vector<Node*> all_nodes(const Graph& graph) {
  std::vector<Node*> nodes;
  for (const Node& node : graph.nodes()) {
    for (const Graph* body : bodies_of(node.op)) std::ranges::copy(all_nodes(*body), std::back_inserter(nodes));
    nodes.push_back(&graph.value(node.id).node());
  }
  return nodes;
}

std::vector<std::string> pin_nodes(Graph& graph, const std::vector<std::string>& patterns) {
  if (patterns.empty()) return {};
  const std::vector<Node*> nodes = all_nodes(graph);
  std::vector<std::string> unmatched;
  for (const std::string& pattern : patterns) {
    const auto named = [&](const std::string& name) { return matches(pattern, name); };
    bool found = false;
    for (Node* node : nodes) {
      if (std::ranges::none_of(node->origin, named, &SourceNode::name) && std::ranges::none_of(node->names, named))
        continue;
      node->numerics.keep = Keep::pinned;
      found = true;
    }
    if (!found) unmatched.push_back(pattern);
  }
  spread_keeping(nodes);
  return unmatched;
}

void calibrate(const std::shared_ptr<Graph>& graph, const PlanOptions& options, const Samples& samples,
               const std::shared_ptr<Device>& device, const Log& log) {
  Calibration calibration(graph, options, samples, device, log);
  calibration.measure_ranges();
  if (options.precision == Precision::fp16) calibration.keep_outside_half_range();
  if (options.tolerance > 0) calibration.keep_until_tolerance();
  calibration.report();
}

std::string_view name_of(Numerics::Keep keep) {
  constexpr auto names =
      std::to_array<std::string_view>({"none", "operand", "overflow", "underflow", "tolerance", "pinned"});
  return names.at(static_cast<size_t>(keep));
}

}  // namespace kiln
