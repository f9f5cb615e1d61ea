#pragma once

#include <string>
#include <vector>

#include "console.h"
#include "json.h"
#include "page.h"

namespace kiln::cli {

/// Each part is given in both forms, and shown in the one that was asked for.
class Report {
 public:
  explicit Report(bool as_json) : as_json_(as_json) {}

  void add(const std::string& key, const Json& json, const std::string& heading, const std::vector<Row>& rows = {},
           std::string_view alignment = "ll") {
    members_.emplace_back(key, json);
    if (!heading.empty()) show(heading, rows, alignment);
  }
  void show(const std::string& heading, const std::vector<Row>& rows, std::string_view alignment) const {
    if (as_json_) return;
    print_line(heading);
    print_table(rows, alignment, "  ");
  }
  void finish(const Options& options) const {
    const Json json = Json::object(members_);
    write_page(options, "inspect", json);
    if (as_json_) print_line(json.text());
  }

 private:
  bool as_json_;
  Json::Members members_;
};

}  // namespace kiln::cli
