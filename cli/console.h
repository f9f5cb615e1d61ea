// Results go to standard output; progress and messages go to standard error.
#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "core/log.h"

namespace kiln::cli {

/// Shows messages as grave as `least` or graver, and on a terminal a progress bar.
Log console_log(Severity least);

void print_line(std::string_view line);
/// Returns whether all that was printed so far could be written.
bool flush_output();
/// Fails if the results could not be written. A reader that has stopped listening is no failure.
void finish_output();

using Row = std::vector<std::string>;
/// `alignment` has an 'l' or an 'r' for each column.
void print_table(const std::vector<Row>& rows, std::string_view alignment, std::string_view indent = "");

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace kiln::cli
