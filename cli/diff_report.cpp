#include "diff_report.h"

#include <algorithm>

#include "console.h"
#include "int8_report.h"
#include "names.h"

namespace kiln::cli {
namespace {

using diagnose::Reading;
using diagnose::Suspicion;

Json finding_json(const Suspicion& found) {
  return Json::object({{"cause", found.cause},
                       {"node", found.node},
                       {"op", found.op},
                       {"tensor", found.tensor},
                       {"nodes", found.fused.empty() && !found.node.empty() ? Json::list(std::vector{found.node})
                                                                            : node_names(found.fused)},
                       {"message", found.message},
                       {"remedy", found.remedy},
                       {"alarm", found.alarm}});
}

Json reading_json(const Reading& reading) {
  const bool known = !reading.origin.empty();
  Json::Members members{{"name", reading.tensor},
                        {"node", known ? reading.origin[0]->name : ""},
                        {"op", known ? reading.origin[0]->op : ""},
                        {"nodes", node_names(reading.origin)},
                        {"kernel", reading.kernel},
                        {"dtype", name_of(reading.dtype)},
                        {"shape", Json::list(reading.shape)},
                        {"output", reading.is_output},
                        {"error", reading.error},
                        {"made", reading.made},
                        {"inherited", reading.inherited},
                        {"magnitude", reading.magnitude},
                        {"verdict", reading.verdict}};
  if (reading.expected) members.emplace_back("expected", *reading.expected);
  return Json::object(members);
}

/// Unless all are asked for: the outputs, and the tensor to blame with those next to it.
void print_readings(const diagnose::Diff& diff, bool all) {
  const Suspicion* bad = diff.first_bad();
  const auto blamed =
      bad != nullptr ? std::ranges::find(diff.readings, bad->cause, &Reading::verdict) : diff.readings.end();
  const bool has_expected =
      std::ranges::any_of(diff.readings, [](const Reading& each) { return each.expected.has_value(); });
  const auto figure = [](double error) { return error == 0 ? "0" : strf("{:.1e}", error); };
  std::vector<Row> rows{{"error", "made", "inherited", "type", "verdict", "tensor"}};
  if (has_expected) rows[0].insert(rows[0].begin() + 3, "expected");
  for (auto reading = diff.readings.begin(); reading != diff.readings.end(); ++reading) {
    if (!all && !reading->is_output && (blamed == diff.readings.end() || std::abs(reading - blamed) > 2)) continue;
    Row& row = rows.emplace_back(Row{figure(reading->error), figure(reading->made), figure(reading->inherited)});
    if (has_expected) row.push_back(reading->expected ? figure(*reading->expected) : "");
    row.insert(row.end(), {std::string(name_of(reading->dtype)), reading->verdict,
                           reading->tensor.empty() ? "within " + short_name(reading->origin) : reading->tensor});
  }
  if (rows.size() > 1) print_table(rows, has_expected ? "rrrrlll" : "rrrlll", "  ");
}

}  // namespace

Json diff_json(const diagnose::Diff& diff, const Options& options, const std::vector<std::string>& made_up,
               bool reduced) {
  const Suspicion* bad = diff.first_bad();
  return Json::object({{"ok", bad == nullptr},
                       {"first_bad", bad != nullptr ? finding_json(*bad) : Json::null()},
                       {"findings", Json::list(diff.findings, finding_json)},
                       {"summary", diff.summary()},
                       {"model", options.file},
                       {"device", diff.device},
                       {"precision", name_of(options.request.settings.options.precision)},
                       {"simulated", diff.simulated},
                       {"rounding", diff.rounding},
                       {"tolerance", diff.tolerance},
                       {"output_error", diff.output_error},
                       {"made_up_inputs", Json::list(made_up)},
                       {"reduced", reduced ? Json(options.reduce_file) : Json::null()},
                       {"int8", int8_json(diff.int8)},
                       {"tensors", Json::list(diff.readings, reading_json)}});
}

void print_diff(const diagnose::Diff& diff, const Options& options, const std::vector<std::string>& made_up) {
  print_line(strf("{} on {} in {}{}{}", options.file, diff.device, name_of(options.request.settings.options.precision),
                  diff.simulated ? ", stored as on a GPU" : "",
                  made_up.empty() ? "" : strf(", with random {}", join(made_up, ", "))));
  print_readings(diff, options.show_tensors);
  if (!diff.int8.empty()) {
    print_line("");
    print_table(int8_rows(diff.int8), "rlll", "  ");
  }
  for (const Suspicion& found : diff.findings) {
    print_line(strf("\n{}{}{}{}\n  {}", found.alarm ? "" : "note: ", found.cause,
                    found.node.empty() ? "" : strf(" in node \"{}\" ({})", found.node, found.op),
                    found.tensor.empty() ? "" : strf(", tensor \"{}\"", found.tensor), found.message));
    if (!found.remedy.empty()) print_line("  remedy: " + found.remedy);
  }
  if (diff.first_bad() == nullptr) print_line("\nok: " + diff.summary());
}

}  // namespace kiln::cli
