#include "answers.h"

#include <algorithm>
#include <cmath>

#include "console.h"
#include "labels.h"

namespace kiln::cli {
namespace {

constexpr size_t classes_shown = 5;
constexpr int64_t values_shown = 8, most_values_listed = 4096;

std::string first_values(const Tensor& tensor) {
  std::string text;
  for (int64_t i = 0; i < std::min(tensor.count(), values_shown); ++i) {
    text += ' ' + (is_floating(tensor.dtype()) ? strf("{:.6g}", tensor.real_at(i)) : element_json(tensor, i).text());
  }
  return tensor.count() > values_shown ? text + " ..." : text;
}

bool fits_detector(const Port& port, size_t classes) {
  const Shape& shape = port.type.shape;
  if (port.name == "detections") return shape.size() == 3 && shape[2] == 5 + static_cast<int64_t>(classes);
  return port.name == "classes" && is_integer(port.type.dtype);
}

}  // namespace

Json element_json(const Tensor& tensor, int64_t index) {
  if (is_floating(tensor.dtype())) return tensor.real_at(index);
  if (tensor.dtype() == DType::u64) return static_cast<uint64_t>(tensor.integer_at(index));
  return tensor.integer_at(index);
}

void check_labels(const std::string& file, size_t count, const std::vector<Port>& outputs) {
  const auto is_labelled = [&](const Port& port) {
    return port.open_rank || !is_static(port.type.shape) || holds_scores(port.type, count) ||
           fits_detector(port, count);
  };
  if (count == 0 || std::ranges::any_of(outputs, is_labelled)) return;
  fail("{}: has {} labels, but no output has that many classes: {}; give one label for each class", file, count,
       join(outputs, ", ", [](const Port& port) { return strf("\"{}\" is {}", port.name, port.type.text()); }));
}

void print_output(const std::string& name, const Tensor& tensor, const Labels& labels) {
  print_line(strf("{} {}:{}", name, tensor.type().text(), first_values(tensor)));
  if (labels.empty() || !holds_scores(tensor.type(), labels.size())) return;
  const auto samples = top_classes(tensor, labels.size(), classes_shown);
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    if (samples.size() > 1) print_line(strf("sample {}:", sample));
    std::vector<Row> rows;
    for (const RankedClass& entry : samples[sample]) {
      rows.push_back({strf("{:.2f}%", 100 * entry.probability), labels[entry.index], strf("(class {})", entry.index)});
    }
    print_table(rows, "rll", "  ");
  }
}

Json output_json(const std::string& name, const Tensor& tensor, const Labels& labels, bool with_values) {
  Json::Members members{{"name", name}, {"type", name_of(tensor.dtype())}, {"shape", Json::list(tensor.shape())}};
  if (!labels.empty() && holds_scores(tensor.type(), labels.size())) {
    const auto named = [&](const RankedClass& entry) {
      return Json::object({{"class", entry.index}, {"label", labels[entry.index]}, {"probability", entry.probability}});
    };
    members.emplace_back("top", Json::list(top_classes(tensor, labels.size(), classes_shown),
                                           [&](const auto& sample) { return Json::list(sample, named); }));
  } else if (with_values && tensor.count() <= most_values_listed) {
    std::vector<Json> values;
    for (int64_t i = 0; i < tensor.count(); ++i) values.push_back(element_json(tensor, i));
    members.emplace_back("values", Json::list(values));
  }
  return Json::object(members);
}

void print_detections(const Picture& picture, const std::vector<Detection>& detections) {
  print_line(strf("{} ({}x{}): {} found", picture.file, picture.width, picture.height, detections.size()));
  std::vector<Row> rows;
  for (const Detection& box : detections) {
    rows.push_back({strf("{:.2f}%", 100 * box.score), box.label, strf("(class {})", box.index),
                    strf("from {:.0f},{:.0f} to {:.0f},{:.0f}", box.left, box.top, box.right, box.bottom)});
  }
  print_table(rows, "rlll", "  ");
}

Json detection_json(const Detection& detection) {
  Json::Members members{{"class", detection.index}};
  if (!detection.label.empty()) members.emplace_back("label", detection.label);
  members.emplace_back("score", detection.score);
  const std::vector edges{detection.left, detection.top, detection.right, detection.bottom};
  members.emplace_back("box", Json::list(edges, [](double edge) { return std::round(100 * edge) / 100; }));
  return Json::object(members);
}

Json picture_json(const Picture& picture, const Json::Members::value_type& answer) {
  return Json::object({{"file", picture.file}, {"width", picture.width}, {"height", picture.height}, answer});
}

}  // namespace kiln::cli
