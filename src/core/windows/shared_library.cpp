#include "core/shared_library.h"

#include <windows.h>

#include <utility>

#include "core/error.h"
#include "core/files.h"
#include "core/paths.h"

namespace kiln {
namespace {

/// The standard library's text would be in the code page, not in UTF-8.
std::string system_message(DWORD code) {
  std::wstring text(1024, 0);
  constexpr DWORD how = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS;
  text.resize(FormatMessageW(how, nullptr, code, 0, text.data(), static_cast<DWORD>(text.size()), nullptr));
  text.resize(text.find_last_not_of(L".\r\n ") + 1);
  return text.empty() ? strf("error {}", code) : path_text(text);
}

}  // namespace

SharedLibrary::SharedLibrary(std::string path, Binding /*binding*/) : path_(std::move(path)) {
  std::filesystem::path file = native_path(path_);
  // What it needs is looked for beside it too, and never in the working folder.
  DWORD search = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
  if (file.has_parent_path()) {
    file = std::filesystem::absolute(file).make_preferred();
    search |= LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR;
  }
  DWORD former_mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &former_mode);  // Else a failure shows a dialog.
  handle_ = LoadLibraryExW(file.c_str(), nullptr, search);
  const DWORD code = GetLastError();
  SetThreadErrorMode(former_mode, nullptr);
  if (handle_ == nullptr) error_ = strf("{}: {}", path_, system_message(code));
}

void* SharedLibrary::find(const char* symbol) const {
  return handle_ != nullptr ? reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), symbol)) : nullptr;
}

void expect_whole_library(const std::string& path) {
  // This loader checks the length itself.
  if (!map_file(path).view().starts_with("MZ")) fail("{}: is no DLL; compile the plugin as one, for x64", path);
}

}  // namespace kiln
