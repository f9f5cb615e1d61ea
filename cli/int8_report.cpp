#include "int8_report.h"

#include <algorithm>
#include <map>

#include "names.h"

namespace kiln::cli {
namespace {

std::string_view reason_for(std::string_view choice) {
  static const std::map<std::string_view, std::string_view> reasons{
      {"int8", "it is faster in INT8"},
      {"model", "the model has it in INT8"},
      {"unsupported", "it has no form in INT8"},
      {"thin", "it has too few channels to gain"},
      {"kept", "it is kept in FP32"},
      {"unmeasured", "no sample gave its input a range"},
      {"outliers", "its input has outliers that bytes cannot span"},
      {"tolerance", "--tolerance does not allow it"},
      {"slower", "it is no faster in INT8"}};
  return reasons.at(choice);
}

}  // namespace

Json int8_json(const std::vector<Int8Choice>& choices) {
  return Json::list(choices, [](const Int8Choice& each) {
    return Json::object({{"nodes", node_names(each.origin)},
                         {"op", each.op},
                         {"int8", each.in_bytes},
                         {"choice", each.choice},
                         {"reason", reason_for(each.choice)},
                         {"multiply_adds", each.multiply_adds}});
  });
}

std::vector<Row> int8_rows(const std::vector<Int8Choice>& choices) {
  if (choices.empty()) return {};
  double all = 0;
  double in_bytes = 0;
  for (const Int8Choice& each : choices) {
    all += each.multiply_adds;
    in_bytes += each.in_bytes ? each.multiply_adds : 0;
  }
  const auto share = [&](double part) { return strf("{:.1f}%", all > 0 ? 100 * part / all : 0); };
  std::vector<Row> rows{
      {"multiply-adds", "runs in", "product", "why"},
      {share(in_bytes), "INT8",
       strf("{} of {}", std::ranges::count(choices, true, &Int8Choice::in_bytes), choices.size()), ""}};
  for (const Int8Choice& each : choices) {
    if (each.in_bytes) continue;
    rows.push_back(
        {share(each.multiply_adds), "floats", short_name(each.origin), std::string(reason_for(each.choice))});
  }
  return rows;
}

}  // namespace kiln::cli
