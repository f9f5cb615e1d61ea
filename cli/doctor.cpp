#include <array>

#include "backend/devices.h"
#include "commands.h"
#include "console.h"
#include "json.h"

namespace kiln::cli {

void doctor_command(const Options& options, const Log& /*log*/) {
  std::vector<Finding> findings{{Finding::Level::ok, "kiln", "version " KILN_VERSION}};
  for (const auto& part : {examine_cpu(), examine_cuda()}) findings.insert(findings.end(), part.begin(), part.end());
  const auto level = [](const Finding& finding) {
    return std::array{"ok", "note", "problem"}.at(static_cast<size_t>(finding.level));
  };
  if (options.json) {
    const Json list = Json::list(findings, [&](const Finding& finding) {
      return Json::object({{"level", level(finding)}, {"topic", finding.topic}, {"text", finding.text}});
    });
    print_line(Json::object({{"findings", list}}).text());
    return;
  }
  std::vector<Row> rows;
  rows.reserve(findings.size());
  for (const Finding& finding : findings) rows.push_back({level(finding), finding.topic, finding.text});
  print_table(rows, "lll");
}

}  // namespace kiln::cli
