#include "core/process.h"

#include <cstdlib>

namespace kiln {

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string& thread_message() {
  thread_local std::string message;
  return message;
}

}  // namespace kiln
