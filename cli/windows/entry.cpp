#include <windows.h>

#include <cstdio>
#include <string>
#include <vector>

#include "../main.h"
#include "../providers.h"
#include "core/paths.h"

namespace {

/// For names in any script, and for the progress bar. The shell gets its console back as it was.
class Utf8Console {
 public:
  Utf8Console() {
    SetConsoleOutputCP(CP_UTF8);
    GetConsoleMode(errors_, &mode_);
    SetConsoleMode(errors_, mode_ | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
  }
  ~Utf8Console() {
    SetConsoleOutputCP(code_page_);
    SetConsoleMode(errors_, mode_);
  }

 private:
  HANDLE errors_ = GetStdHandle(STD_ERROR_HANDLE);
  UINT code_page_ = GetConsoleOutputCP();
  DWORD mode_ = 0;
};

}  // namespace

/// They come with the Python package, which is for Linux.
void kiln::cli::register_providers() {}

int wmain(int argc, wchar_t** wide) {
  std::vector<std::string> words(argc);
  std::vector<char*> argv(argc + 1);
  try {
    for (int i = 0; i < argc; ++i) argv[i] = (words[i] = kiln::path_text(wide[i])).data();
  } catch (const std::filesystem::filesystem_error&) {
    std::fputs("kiln: error: an argument is not valid Unicode; rename that file\n", stderr);
    return kiln::cli::exit_bad_input;
  }
  const Utf8Console console;
  return kiln::cli::exit_status_of(argc, argv.data());
}
