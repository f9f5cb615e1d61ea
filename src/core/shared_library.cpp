#include "core/shared_library.h"

#include "core/error.h"

namespace kiln {

void* SharedLibrary::require(const char* symbol) const {
  if (handle_ == nullptr) fail_machine("{}; install it again", error_);
  void* address = find(symbol);
  if (address == nullptr) fail_machine("{} has no function {}; install a newer version", path_, symbol);
  return address;
}

}  // namespace kiln
