#include "core/shared_library.h"

#include <dlfcn.h>
#include <elf.h>

#include <cstring>
#include <utility>

#include "core/error.h"
#include "core/files.h"

namespace kiln {

SharedLibrary::SharedLibrary(std::string path, Binding binding)
    : path_(std::move(path)),
      handle_(dlopen(path_.c_str(), (binding == Binding::now ? RTLD_NOW : RTLD_LAZY) | RTLD_LOCAL)) {
  if (handle_ == nullptr) error_ = dlerror();
}

void* SharedLibrary::find(const char* symbol) const { return handle_ != nullptr ? dlsym(handle_, symbol) : nullptr; }

void expect_whole_library(const std::string& path) {
  const Blob file = map_file(path);
  Elf64_Ehdr header{};
  if (file.size < sizeof header || !file.view().starts_with(ELFMAG)) {
    fail("{}: is no shared library; a plugin is compiled with -shared -fPIC, and one in Python is imported", path);
  }
  std::memcpy(&header, file.data.get(), sizeof header);
  if (header.e_shoff > file.size) fail("{}: the library is cut short; build or copy it again", path);
}

}  // namespace kiln
