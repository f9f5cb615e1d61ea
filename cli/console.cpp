#include "console.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

namespace kiln::cli {
namespace {

std::string shown_bar;
int output_error = 0;

void show_bar(const std::string& bar) {
  if (bar == shown_bar) return;
  shown_bar = bar;
  std::fprintf(stderr, "\r\033[K%s", bar.c_str());
}

bool show_progress(std::string_view stage, size_t done, size_t total) {
  constexpr size_t width = 30;
  const std::string filled(done < total ? width * done / total : width, '#');
  show_bar(done < total ? strf("{:.30} [{:.<{}}] {}/{}", stage, filled, width, done, total) : "");
  return true;
}

/// Names come from the user's files, and must not steer the terminal.
std::string printable(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(result, [](unsigned char c) { return c < ' ' && c != '\n' && c != '\t'; }, '?');
  return result;
}

size_t columns_of(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char c) { return (c & 0xC0) != 0x80; });
}

}  // namespace

Log console_log(Severity least) {
  Log log;
  log.on_message = [least](Severity severity, const std::string& message) {
    if (severity > least) return;
    show_bar("");
    const char* label = severity == Severity::error ? "error: " : severity == Severity::warning ? "warning: " : "";
    std::fprintf(stderr, "kiln: %s%s\n", label, printable(message).c_str());
  };
  if (least >= Severity::info && isatty(STDERR_FILENO) != 0) log.on_progress = show_progress;
  return log;
}

void print_line(std::string_view line) {
  show_bar("");
  if (std::puts(printable(line).c_str()) == EOF) output_error = errno;
}

bool flush_output() {
  if (std::fflush(stdout) != 0) output_error = errno;
  return output_error == 0;
}

void finish_output() {
  show_bar("");
  flush_output();
  if (output_error != 0 && output_error != EPIPE) {
    fail_machine("cannot write to standard output: {}", std::generic_category().message(output_error));
  }
}

void print_table(const std::vector<Row>& rows, std::string_view alignment, std::string_view indent) {
  std::vector<size_t> widths(alignment.size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths.at(i) = std::max(widths.at(i), columns_of(row[i]));
  }
  for (const Row& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - columns_of(row[i]), ' ');
      line += alignment[i] == 'r' ? padding + row[i] : row[i] + padding;
      line += "  ";
    }
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace kiln::cli
