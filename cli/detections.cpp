#include "detections.h"

#include <algorithm>

#include "api/steps.h"
#include "compile/load.h"
#include "import/select_boxes.h"

namespace kiln::cli {

std::vector<Detection> DetectionReader::read(const NamedTensors& outputs, const Picture& picture,
                                             const runtime::ImageRegion& region) {
  const NamedTensors lists = outputs.size() == 1 ? selected(outputs[0].second) : outputs;
  const auto named = [&](std::string_view name) -> const Tensor& {
    const auto found = std::ranges::find(lists, name, &NamedTensors::value_type::first);
    if (found == lists.end()) fail("the detector has no output \"{}\"; build it again", name);
    return found->second;
  };
  const Tensor &boxes = named("boxes"), &scores = named("scores"), &classes = named("classes");
  std::vector<Detection> found;
  for (int64_t row = 0; row < std::min(named("count").integer_at(0), scores.count()); ++row) {
    const auto edge = [&](int axis, double side) {
      return boxes.real_at(4 * row + axis) + side * boxes.real_at(4 * row + 2 + axis);
    };
    const auto x = [&](double side) {
      return std::clamp<double>(region.left + edge(0, side) * region.width, 0, picture.width);
    };
    const auto y = [&](double side) {
      return std::clamp<double>(region.top + edge(1, side) * region.height, 0, picture.height);
    };
    Detection box{classes.integer_at(row), "", scores.real_at(row), x(-0.5), y(-0.5), x(0.5), y(0.5)};
    if (!labels_.empty()) {
      if (box.index >= std::ssize(labels_)) {
        fail("it finds class {}, but there are only {} labels; give one for each class", box.index, labels_.size());
      }
      box.label = labels_.at(box.index);
    }
    if (box.left < box.right && box.top < box.bottom) found.push_back(box);  // Else it lies in a letterbox's border.
  }
  return found;
}

NamedTensors DetectionReader::selected(const Tensor& detections) {
  if (!selector_ || selector_->input_shape(0) != detections.shape()) {
    Graph graph;
    graph.outputs = select_boxes(graph.add(Input{"detections", {DType::f32, to_shape(detections.shape())}}), {});
    const BuildSettings settings{.options = {.effort = 0}, .device = {"cpu", 1}, .timing_cache = ""};
    selector_ =
        std::make_unique<runtime::Context>(load_engine(build_plan(graph, settings, {}), settings.device, "", {}));
  }
  api::set_tensor(*selector_, 0, detections.converted(DType::f32));
  selector_->enqueue();
  NamedTensors lists;
  for (const Port& port : selector_->engine().outputs()) lists.emplace_back(port.name, selector_->output(lists.size()));
  return lists;
}

}  // namespace kiln::cli
