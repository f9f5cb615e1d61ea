#include <unistd.h>

#include <csignal>
#include <string_view>

#include "../main.h"

namespace {

void on_bus_error(int /*signal*/) {
  constexpr std::string_view message =
      "kiln: error: a file was cut short, or its disk failed, while it was being read\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, message.data(), message.size());
  _exit(kiln::cli::exit_machine_fault);
}

}  // namespace

int main(int argc, char** argv) {
  // A closed pipe and a file that may not grow then show as failed writes.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGBUS, on_bus_error);
  return kiln::cli::exit_status_of(argc, argv);
}
