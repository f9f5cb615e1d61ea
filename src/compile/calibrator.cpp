#include "compile/calibrator.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compile/numerics.h"
#include "compile/tuner.h"
#include "core/distance.h"
#include "runtime/engine_state.h"
#include "runtime/observed_step.h"

namespace kiln {
namespace {

constexpr size_t most_kept_answers = 32;

void widen(Numerics& range, float least, float greatest) {
  if (least > greatest) return;
  const bool known = range.measured();
  range.least = known ? std::min(range.least, least) : least;
  range.greatest = known ? std::max(range.greatest, greatest) : greatest;
}

std::vector<Tensor> outputs_of(runtime::Context& context) {
  context.enqueue();
  std::vector<Tensor> outputs;
  while (outputs.size() < context.engine().outputs().size()) {
    const Tensor lent = context.output(outputs.size());
    outputs.emplace_back(lent.dtype(), lent.shape(), Blob::copy_of(lent.bytes().view()));
  }
  return outputs;
}

/// At most 1, which is also what another shape or a NaN counts as.
double relative_l2(const Tensor& got, const Tensor& want) {
  if (got.shape() != want.shape()) return 1;
  const Tensor ours = got.converted(DType::f64);
  const Tensor theirs = want.converted(DType::f64);
  const double* other = ours.values<double>().data();
  double error = 0;
  double signal = 0;
  for (const double value : theirs.values<double>()) {
    const double gap = value - *other++;
    if (!std::isfinite(value)) continue;
    error += gap * gap;
    signal += value * value;
  }
  return error == 0 ? 0 : std::fmin(std::sqrt(error / signal), 1);
}

}  // namespace

Calibrator::Calibrator(const std::shared_ptr<Graph>& graph, PlanOptions options, const Samples& samples,
                       std::shared_ptr<Device> device, const std::vector<Node*>& counted, const Log& log)
    : options_(std::move(options)), samples_(samples), device_(std::move(device)), log_(log) {
  options_.effort = 0;
  options_.vendor_libraries = false;
  options_.memory_limit = options_.scratch_limit = 0;
  options_.simulates_gpu = options_.precision != Precision::int8;
  for (const Node* node : counted) histograms_[node];

  PlanOptions unfused = options_;
  unfused.precision = Precision::fp32;
  unfused.fuses = false;
  // With numbers for names, each group says which node it holds.
  const std::vector<Node*> nodes = all_nodes(*graph);
  std::vector<std::vector<std::string>> names;
  for (Node* node : nodes) names.push_back(std::exchange(node->names, {std::to_string(names.size())}));
  exact_ = std::make_unique<runtime::Context>(engine_for(graph, unfused));
  for (size_t i = 0; i < nodes.size(); ++i) nodes[i]->names = std::move(names[i]);

  measure(*graph, nodes);
  for (Node* node : nodes) {
    if (!only_moves_its_inputs(*node)) continue;
    for (const Value input : node->inputs)
      widen(node->numerics, input.node().numerics.least, input.node().numerics.greatest);
  }
}

std::shared_ptr<const runtime::Engine> Calibrator::engine_for(const std::shared_ptr<const Graph>& graph,
                                                              const PlanOptions& options) {
  const Tuning tuning = tune(*graph, options, device_->target(), device_.get(), no_cache_, false, {});
  return std::make_shared<const runtime::Engine>(PlanData{graph, options}, tuning, device_);
}

void Calibrator::measure(const Graph& graph, const std::vector<Node*>& nodes) {
  const StagedSchedule& schedule = exact_->engine().loaded().schedule;
  std::map<int, Node*> inputs_by_buffer;
  for (const Stage& stage : schedule.stages) {
    for (const auto& [buffer, variable] : stage.inputs) {
      const size_t place = std::ranges::find(schedule.main.parameters, variable) - schedule.main.parameters.begin();
      if (place < graph.inputs().size()) inputs_by_buffer[buffer] = &graph.inputs()[place].node();
    }
  }
  exact_->observe([&](const runtime::ObservedStep& step) {
    if (!step.group.holdings.empty()) {
      Node& node = *nodes.at(std::stoul(step.group.holdings[0].names[0]));
      if (is_floating(node.type.dtype)) note(node, step.read_as_it_lies(step.group.output));
    }
    for (const View* view : step.group.views()) {
      const auto input = inputs_by_buffer.find(view->buffer);
      if (input != inputs_by_buffer.end()) note(*input->second, step.read(*view));
    }
  });
  for (size_t sample = 0; sample < samples_.count; ++sample) {
    log_.progress("calibrating", sample, samples_.count);
    if (!samples_.feed(sample, *exact_, samples_.preprocessing)) continue;
    exact_->enqueue();
    usable_.push_back(sample);
    for (size_t i = 0; options_.precision == Precision::int8 && i < schedule.inputs.size(); ++i)
      varieties_[schedule.inputs[i].name].add(exact_->input(i));
  }
  exact_->observe({});
  log_.progress("calibrating", samples_.count, samples_.count);
  if (usable_.empty()) fail("there is no sample to calibrate with");
  for (Node* node : nodes) {
    if (const Tensor* tensor = Value(node).constant(); tensor != nullptr && histograms_.contains(node))
      note(*node, *tensor);
  }
}

void Calibrator::note(Node& node, const Tensor& tensor) {
  if (computed_as(node.type.dtype) != DType::f32) return;
  const Tensor floats = tensor.converted(DType::f32).aligned();
  float least = INFINITY;
  float greatest = -INFINITY;
  for (const float value : floats.values<float>()) {
    if (!std::isfinite(value)) continue;
    least = std::min(least, value);
    greatest = std::max(greatest, value);
  }
  widen(node.numerics, least, greatest);
  if (const auto found = histograms_.find(&node); found != histograms_.end()) found->second.add(floats.values<float>());
}

std::vector<Tensor> Calibrator::answers_to(size_t sample) {
  if (const auto known = answers_.find(sample); known != answers_.end()) return known->second;
  samples_.feed(sample, *exact_, samples_.preprocessing);
  std::vector<Tensor> outputs = outputs_of(*exact_);
  if (answers_.size() < most_kept_answers) answers_[sample] = outputs;
  return outputs;
}

Calibrator::Errors Calibrator::errors_of(const std::shared_ptr<const Graph>& graph, size_t most_samples) {
  runtime::Context context(engine_for(graph, options_));
  const size_t count = std::min(usable_.size(), most_samples);
  Errors errors;
  for (size_t i = 0; i < count; ++i) {
    const size_t sample = usable_[i * usable_.size() / count];
    const std::vector<Tensor> answers = answers_to(sample);
    samples_.feed(sample, context, samples_.preprocessing);
    const std::vector<Tensor> outputs = outputs_of(context);
    for (size_t k = 0; k < outputs.size(); ++k) {
      const double farthest = distance(outputs[k], answers[k]);
      const double share = 1 / static_cast<double>(count * outputs.size());
      errors.worst = std::max(errors.worst, farthest);
      errors.peaks += std::min(farthest, 1.0) * share;
      errors.typical += relative_l2(outputs[k], answers[k]) * share;
    }
  }
  return errors;
}

}  // namespace kiln
