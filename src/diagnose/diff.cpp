#include "diagnose/diff.h"

#include <algorithm>
#include <set>
#include <utility>

#include "backend/cpu/system.h"
#include "compile/load.h"
#include "core/distance.h"
#include "diagnose/causes.h"
#include "diagnose/check.h"
#include "diagnose/examiner.h"
#include "reference/parallel.h"
#include "reference/reference.h"
#include "runtime/scheduling.h"

namespace kiln::diagnose {
namespace {

/// A layer that magnifies its operands' error by more stands out.
constexpr double notable_growth = 16;

double usual_tolerance(Precision precision) {
  if (precision == Precision::bf16 || precision == Precision::int8) return 0.25;
  return precision == Precision::fp32 ? 1e-4 : 0.05;
}

/// The lowest that the options or the model's own types bring.
Precision coarsest_precision(const StagedSchedule& schedule, bool on_gpu, Precision asked) {
  const auto stores = [&](DType dtype) { return std::ranges::count(schedule.buffers, dtype, &Buffer::dtype) > 0; };
  if (std::ranges::any_of(schedule.groups, &Group::multiplies_bytes)) return Precision::int8;
  if (stores(DType::bf16)) return Precision::bf16;
  if (stores(DType::f16)) return Precision::fp16;
  return on_gpu && asked != Precision::fp32 ? Precision::tf32 : Precision::fp32;
}

std::vector<Suspicion> nodes_in_training(const ModelSource& source, const ImportOptions& options) {
  std::vector<Suspicion> found;
  for (const Remark& remark : check_model(source, options, {})) {
    const size_t advice = remark.message.find("; ");
    if (!remark.message.starts_with("it is in training mode")) continue;
    found.push_back(
        {"training_mode", remark.message.substr(0, advice), remark.message.substr(advice + 2), remark.node, remark.op});
  }
  if (found.size() > 1) found[0].message += strf("; so are {} more nodes", found.size() - 1);
  found.resize(std::min<size_t>(found.size(), 1));
  return found;
}

class Differ {
 public:
  Differ(const ModelSource& source, const DiffRequest& request, const Log& log)
      : source_(source), request_(request), settings_(request.settings), log_(log) {
    for (const auto& [name, value] : request.inputs) inputs_.emplace(name, in_model_order(value, settings_.options));
    graph_ = import_for(source, request.import, inputs_, log);
    for (const auto& entry : request.expected) {
      if (node_named(*graph_, entry.first) != nullptr) continue;
      fail("there is no tensor \"{}\" to compare; the outputs are {}", entry.first,
           join(graph_->outputs, ", ", [](const Output& output) { return strf("\"{}\"", output.name); }));
    }
  }

  Diff run() && {
    measure();
    const Evidence evidence{*graph_, inputs_, truth_, diff_.tolerance};
    diff_.findings = nodes_in_training(source_, request_.import);
    for (Suspicion& found : diff_.findings) found.tensor = tensor_made_by(found.node);
    add(find_not_finite(evidence));
    blame_engine(evidence);
    if (diff_.first_bad() == nullptr) add(explain_expected(request_.expected, evidence, log_));
    note_random_outputs();
    settle_verdicts();
    std::ranges::stable_partition(diff_.findings, &Suspicion::alarm);
    return std::move(diff_);
  }

 private:
  void add(std::optional<Suspicion> found) {
    if (found) diff_.findings.push_back(std::move(*found));
  }

  std::string tensor_made_by(const std::string& name) const {
    for (const Node& node : graph_->nodes()) {
      if (!node.names.empty() && !node.origin.empty() && node.origin[0]->name == name) return node.names[0];
    }
    return "";
  }

  void measure() {
    PlanOptions& options = settings_.options;
    const double asked_tolerance = options.tolerance;
    if (!settings_.samples) options.tolerance = 0;
    const std::shared_ptr<Device> device = settings_.device.opened = open_for_tuning(settings_.device, log_);
    diff_.device = device->id();
    diff_.simulated = options.simulates_gpu =
        device->is_host() && (options.precision == Precision::fp16 || options.precision == Precision::bf16);
    const PlanData plan = build_plan(*graph_, settings_, log_);
    runtime::Context context(load_engine_on(plan, device, settings_.timing_cache, log_));
    const StagedSchedule schedule = runtime::schedule_for(*plan.graph, options, device->target().kind());
    const Precision precision = coarsest_precision(schedule, !device->is_host(), options.precision);
    diff_.tolerance = asked_tolerance > 0 ? asked_tolerance : usual_tolerance(precision);
    diff_.rounding = unit_rounding(precision == Precision::int8   ? DType::i8
                                   : precision == Precision::tf32 ? DType::f16
                                                                  : stored_as(precision));
    diff_.int8 = int8_choices(*plan.graph, options);

    std::set<std::string> wanted;
    for (const auto& entry : request_.expected) wanted.insert(entry.first);
    for (const Group& group : schedule.groups) {
      for (const Holding& holding : group.holdings) wanted.insert(holding.names.back());
    }
    log_.progress("computing the reference", 0, 1);
    truth_ = find_truth(*graph_, inputs_, wanted);
    log_.progress("computing the reference", 1, 1);

    Examiner examiner(schedule, truth_, !device->is_host());
    context.observe([&](const runtime::ObservedStep& step) {
      log_.progress("comparing", examiner.readings.size(), schedule.groups.size());
      examiner.see(step);
    });
    for (size_t i = 0; i < schedule.inputs.size(); ++i) {
      const Tensor& value = request_.inputs.at(schedule.inputs[i].name);
      context.set_shape(i, value.shape());
      context.set_input(i, value.dtype(), value.bytes().data.get(), value.bytes().size);
    }
    context.enqueue();
    log_.progress("comparing", 1, 1);
    diff_.readings = std::move(examiner.readings);
    // Kernels overlap in an ordinary run, so that is the one whose outputs count.
    context.observe({});
    context.enqueue();
    for (size_t i = 0; i < graph_->outputs.size(); ++i)
      read_output(graph_->outputs[i], in_model_order(context.output(i), options));
  }

  void read_output(const Output& output, const Tensor& got) {
    if (!truth_.tensors.contains(output.name)) return;
    const double error = distance(got, truth_.tensors.at(output.name));
    diff_.output_error = std::max(diff_.output_error, error);
    auto own = std::ranges::find(diff_.readings, output.name, &Reading::tensor);
    if (own == diff_.readings.end()) {
      own = diff_.readings.insert(own, {output.name, output.value.node().origin, "", got.dtype(), got.shape()});
      own->inherited = own->operand_error = error;
      own->magnitude = largest_magnitude(got);
    }
    own->error = error;
    own->is_output = true;
  }

  double growth_of(const Reading& reading) const {
    if (reading.error <= reading.allowance || std::isinf(reading.operand_error) || reading.quantizes) return 0;
    return reading.error / std::max(reading.operand_error, diff_.rounding);
  }

  void blame_engine(const Evidence& evidence) {
    std::vector<Reading>& readings = diff_.readings;
    const bool outputs_are_off = diff_.output_error > diff_.tolerance;
    // A fault of the kernel or of the format, where nothing has gone wrong before.
    const auto faulty = std::ranges::find_if(readings, [&](const Reading& reading) {
      return !reading.verdict.empty() && reading.verdict != "ill_conditioned" &&
             (reading.verdict == "wrong_kernel" || outputs_are_off);
    });
    const auto steepest = std::ranges::max_element(readings, {}, [&](const Reading& each) { return growth_of(each); });
    const bool has_jump = steepest != readings.end() && growth_of(*steepest) > notable_growth;
    if (faulty != readings.end()) return add(explain_layer(*faulty, evidence));
    if (outputs_are_off || has_jump) {
      if (std::optional<Suspicion> found = find_wrong_rewrite(evidence, settings_.further_rules, log_))
        return add(found);
    }
    const auto harmless =
        std::ranges::find_if(readings, [](const Reading& each) { return each.verdict.starts_with("fp16"); });
    if (!outputs_are_off && harmless != readings.end()) {
      add(explain_layer(*harmless, evidence));
      diff_.findings.back().alarm = false;
    }
    if (!outputs_are_off) return;
    if (has_jump) {
      steepest->verdict = steepest->chooses ? "tie" : "ill_conditioned";
      // Bytes that are kept beside their floats have no reading, so their error first shows in the product.
      if (steepest->multiplies_bytes) steepest->verdict = "int8_rounding";
      return add(explain_layer(*steepest, evidence));
    }
    const auto coarsest = std::ranges::max_element(
        readings, {}, [](const Reading& each) { return each.quantizes ? each.error - each.operand_error : 0; });
    if (coarsest->quantizes) {
      coarsest->verdict = "int8_rounding";
      return add(explain_layer(*coarsest, evidence));
    }
    const auto first =
        std::ranges::find_if(readings, [&](const Reading& each) { return each.error > diff_.tolerance; });
    Suspicion found{
        "accumulated_rounding",
        strf("no layer stands out, but their rounding adds up: from here on it is above {:.2g}", diff_.tolerance),
        "build with --calibrate SAMPLES and --tolerance, or in a higher precision; or accept it with --tolerance"};
    found.tensor = first->tensor;
    found.fused = first->origin;
    add(first->origin.empty() ? found : found.at(*first->origin[0]));
  }

  void note_random_outputs() {
    for (const Output& output : graph_->outputs) {
      if (truth_.tensors.contains(output.name) || diff_.first_bad() != nullptr) continue;
      add(Suspicion{.cause = "random",
                    .message = "it follows from random numbers, so only each kernel's own error is judged",
                    .tensor = output.name,
                    .alarm = false});
    }
  }

  void settle_verdicts() {
    const auto is_blamed = [&](const Reading& reading) {
      return std::ranges::any_of(diff_.findings, [&](const Suspicion& found) {
        return found.cause == reading.verdict && found.tensor == reading.tensor && found.fused == reading.origin;
      });
    };
    std::erase_if(diff_.readings,
                  [&](const Reading& reading) { return reading.tensor.empty() && !is_blamed(reading); });
    for (Reading& reading : diff_.readings) {
      if (const auto theirs = request_.expected.find(reading.tensor); theirs != request_.expected.end()) {
        reading.expected = distance(theirs->second, truth_.tensors.at(reading.tensor));
      }
      if (is_blamed(reading)) continue;
      const bool is_small = reading.error <= diff_.tolerance || diff_.first_bad() == nullptr;
      reading.verdict = reading.error == 0 ? "exact" : is_small ? "rounding" : "inherited";
      const auto found = std::ranges::find(diff_.findings, reading.tensor, &Suspicion::tensor);
      if (found != diff_.findings.end() && found->alarm) reading.verdict = found->cause;
    }
  }

  const ModelSource& source_;
  const DiffRequest& request_;
  BuildSettings settings_;
  const Log& log_;
  Tensors inputs_;
  std::unique_ptr<Graph> graph_;
  Truth truth_;
  Diff diff_;
};

}  // namespace

Suspicion& Suspicion::at(const SourceNode& source) {
  node = source.name;
  op = source.op;
  return *this;
}

const Suspicion* Diff::first_bad() const {
  const auto found = std::ranges::find_if(findings, &Suspicion::alarm);
  return found != findings.end() ? &*found : nullptr;
}

std::string Diff::summary() const {
  const Suspicion* bad = first_bad();
  if (bad == nullptr)
    return strf("the outputs are within {:.2g} of the reference, which is ordinary rounding", output_error);
  return bad->node.empty() ? bad->cause : strf("{} in node \"{}\" ({})", bad->cause, bad->node, bad->op);
}

Tensor in_model_order(const Tensor& passed, const PlanOptions& options) {
  if (!options.channels_last_io || passed.shape().size() != 4) return passed;
  const Strided from = passed.strided();
  const auto turned = [](const Ints& sizes) { return Ints{sizes[0], sizes[3], sizes[1], sizes[2]}; };
  Tensor result(passed.dtype(), turned(from.shape));
  copy_elements({from.data, from.dtype, result.shape(), turned(from.strides)}, result.strided());
  return result;
}

std::unique_ptr<Graph> import_for(const ModelSource& source, ImportOptions options, const Tensors& inputs,
                                  const Log& log) {
  std::unique_ptr<Graph> graph = import_model(source, options, log);
  while (graph->question) {
    options.answers.push_back(reference::run(*graph, inputs).at(0));
    graph = import_model(source, options, {});
  }
  return graph;
}

Diff diff_model(const ModelSource& source, const DiffRequest& request, const Log& log) {
  const int threads = request.settings.device.threads;
  const reference::Threads lent(threads > 0 ? threads : cpu::usable_cores());
  return Differ(source, request, log).run();
}

}  // namespace kiln::diagnose
