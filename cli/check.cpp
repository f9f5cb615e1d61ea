#include "diagnose/check.h"

#include <algorithm>
#include <span>

#include "commands.h"
#include "console.h"
#include "json.h"

namespace kiln::cli {

void check_command(const Options& options, const Log& log) {
  const std::vector<Remark> remarks = check_model(ModelSource::from_file(options.file), options.request.import, log);
  const auto first_warning = std::ranges::find(remarks, Severity::warning, &Remark::severity);
  const std::span<const Remark> unsupported(remarks.begin(), first_warning);
  const std::span<const Remark> warnings(first_warning, remarks.end());

  if (options.json) {
    const auto list = [](std::span<const Remark> some, const char* key) {
      return Json::list(some, [&](const Remark& remark) {
        return Json::object({{"node", remark.node}, {"op", remark.op}, {key, remark.message}});
      });
    };
    print_line(
        Json::object({{"unsupported", list(unsupported, "reason")}, {"warnings", list(warnings, "message")}}).text());
  } else {
    for (const Remark& remark : unsupported) print_line("unsupported: " + remark.text());
    for (const Remark& remark : warnings) print_line("warning: " + remark.text());
    const auto counted = [](size_t count, std::string_view what) {
      return strf("{} {}{}", count == 0 ? "no" : std::to_string(count), what, count == 1 ? "" : "s");
    };
    print_line(strf("{}: {}, {}", options.file, counted(unsupported.size(), "unsupported node"),
                    counted(warnings.size(), "warning")));
  }
  if (!unsupported.empty()) throw ProblemFound();
}

}  // namespace kiln::cli
