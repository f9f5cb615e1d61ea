#include <algorithm>

#include "commands.h"
#include "console.h"
#include "json.h"
#include "labels.h"
#include "numpy.h"
#include "prepare.h"

namespace kiln::cli {
namespace {

constexpr size_t classes_shown = 5;
constexpr int64_t values_shown = 8;

std::string first_values(const Tensor& tensor) {
  std::string text;
  for (int64_t i = 0; i < std::min(tensor.count(), values_shown); ++i) {
    if (is_floating(tensor.dtype())) {
      text += strf(" {:.6g}", tensor.real_at(i));
    } else if (tensor.dtype() == DType::u64) {
      text += strf(" {}", static_cast<uint64_t>(tensor.integer_at(i)));
    } else {
      text += strf(" {}", tensor.integer_at(i));
    }
  }
  return tensor.count() > values_shown ? text + " ..." : text;
}

void print_output(const std::string& name, const Tensor& tensor, const std::vector<std::string>& labels) {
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

Json output_json(const std::string& name, const Tensor& tensor, const std::vector<std::string>& labels) {
  Json::Members members{{"name", name}, {"type", name_of(tensor.dtype())}, {"shape", Json::list(tensor.shape())}};
  if (!labels.empty() && holds_scores(tensor.type(), labels.size())) {
    const auto named = [&](const RankedClass& entry) {
      return Json::object({{"class", entry.index}, {"label", labels[entry.index]}, {"probability", entry.probability}});
    };
    members.emplace_back("top", Json::list(top_classes(tensor, labels.size(), classes_shown),
                                           [&](const auto& sample) { return Json::list(sample, named); }));
  }
  return Json::object(members);
}

void check_labels(const std::string& file, size_t count, const std::vector<Port>& outputs) {
  const auto is_labelled = [&](const Port& port) {
    return port.open_rank || !is_static(port.type.shape) || holds_scores(port.type, count);
  };
  if (count == 0 || std::ranges::any_of(outputs, is_labelled)) return;
  fail("{}: has {} labels, but no output has that many classes: {}; give one label for each class", file, count,
       join(outputs, ", ", [](const Port& port) { return strf("\"{}\" is {}", port.name, port.type.text()); }));
}

}  // namespace

void run_command(const Options& options, const Log& log) {
  const auto labels = options.labels_file.empty() ? std::vector<std::string>() : read_labels(options.labels_file);
  if (!options.save_file.empty()) check_destination(options.save_file, options);
  const std::unique_ptr<runtime::Context> context =
      prepare_context(options, MissingInputs::refused, log,
                      [&](const std::vector<Port>& ports) { check_labels(options.labels_file, labels.size(), ports); });

  NamedTensors outputs;
  api::at_place(options.file, [&] {
    context->enqueue();
    for (const Port& port : context->engine().outputs())
      outputs.emplace_back(port.name, context->output(outputs.size()));
  });
  if (!options.save_file.empty()) write_npz(options.save_file, outputs);

  if (options.json) {
    const Json list =
        Json::list(outputs, [&](const auto& output) { return output_json(output.first, output.second, labels); });
    print_line(Json::object({{"device", context->engine().device().id()}, {"outputs", list}}).text());
  } else {
    for (const auto& [name, tensor] : outputs) print_output(name, tensor, labels);
  }
}

}  // namespace kiln::cli
