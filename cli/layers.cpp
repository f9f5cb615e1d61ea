#include "layers.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/scheduling.h"

namespace kiln::cli {
namespace {

/// Where the contents of each buffer come from. It follows tensors from stage to stage, but not through If and Loop.
class Wiring {
 public:
  explicit Wiring(const StagedSchedule& schedule) : schedule_(schedule) {
    std::map<int, int> written;  // The buffer of each variable.
    for (const Stage& stage : schedule.stages) {
      for (const Stage::Link& link : stage.outputs) written[link.variable] = link.buffer;
    }
    const std::vector<int>& parameters = schedule.main.parameters;
    for (const Stage& stage : schedule.stages) {
      for (const Stage::Link& link : stage.inputs) {
        if (written.contains(link.variable)) handed_from_[link.buffer] = written.at(link.variable);
        const auto place = static_cast<size_t>(std::ranges::find(parameters, link.variable) - parameters.begin());
        if (place < std::min(parameters.size(), schedule.inputs.size())) ports_[link.buffer] = place;
      }
    }
  }

  /// For each group in turn.
  void connect(size_t index, FusedLayer& layer) {
    const Group& group = schedule_.groups[index];
    std::set<size_t> inputs, reads;
    for (size_t number = 0; number < group.input_count(); ++number) {
      const View& view = group.input(number);
      if (ports_.contains(view.buffer)) inputs.insert(ports_.at(view.buffer));
      for (const size_t writer : writers_of(view)) reads.insert(writer);
    }
    for (const size_t input : inputs) layer.inputs.push_back(schedule_.inputs[input].name);
    layer.reads.assign(reads.begin(), reads.end());
    writers_[group.output.buffer].push_back(index);
    for (const View& view : group.more_outputs) writers_[view.buffer].push_back(index);
  }

 private:
  /// The parts of a Concat share a buffer, and a reader may want just one of them.
  std::vector<size_t> writers_of(const View& view) {
    const auto handed = handed_from_.find(view.buffer);
    const std::vector<size_t>& all = writers_[handed == handed_from_.end() ? view.buffer : handed->second];
    const auto same = std::ranges::find_if(all, [&](size_t writer) {
      const View& output = schedule_.groups[writer].output;
      return output.offset == view.offset && output.shape == view.shape;
    });
    return same == all.end() ? all : std::vector<size_t>{*same};
  }

  const StagedSchedule& schedule_;
  std::map<int, int> handed_from_;
  std::map<int, size_t> ports_;
  std::map<int, std::vector<size_t>> writers_;
};

std::string kernel_text(const Tuning::Pick& pick) {
  return pick.covers == 1 ? pick.kernel : strf("{} (with the next {})", pick.kernel, pick.covers - 1);
}

}  // namespace

std::vector<FusedLayer> fused_layers(const PlanData& plan, const Tuning& tuning) {
  const StagedSchedule schedule = runtime::schedule_for(*plan.graph, plan.options, tuning.kind);
  std::vector<FusedLayer> layers;
  if (runtime::schedule_digest(schedule) != tuning.schedule_digest || schedule.groups.size() != tuning.picks.size()) {
    return layers;
  }
  Wiring wiring(schedule);
  for (const Group& group : schedule.groups) {
    FusedLayer layer{group.origin,
                     std::string(name_of(group.op)),
                     group.multiplies_bytes() ? Precision::int8 : group.precision,
                     {group.output.dtype, group.output.shape}};
    for (const Tuning::Pick& pick : tuning.picks[layers.size()]) layer.kernels.push_back(kernel_text(pick));
    wiring.connect(layers.size(), layer);
    layers.push_back(std::move(layer));
  }
  return layers;
}

}  // namespace kiln::cli
