#include "page.h"

#include <string>

#include "core/files.h"

namespace kiln::cli {
namespace {

/// Only "<" can end a script or change how it is parsed, and JSON has that only inside strings.
std::string safe_in_script(std::string_view json) {
  std::string safe;
  for (const char letter : json) safe += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  return safe;
}

}  // namespace

void write_page(const Options& options, std::string_view command, const Json& report) {
  if (options.html_file.empty()) return;
  constexpr std::string_view slot = "{{data}}";
  const Json data = Json::object({{"command", command}, {"file", options.file}, {"report", report}});
  std::string page = blank_page();
  page.replace(page.find(slot), slot.size(), safe_in_script(data.text()));
  write_whole_file(options.html_file, page);
}

}  // namespace kiln::cli
