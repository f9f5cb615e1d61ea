#include "core/process.h"

#include <windows.h>

#include <new>

#include "core/paths.h"

namespace kiln {
namespace {

/// MinGW frees a thread_local's memory before it runs the destructor, so the system keeps the texts.
struct MessageSlot {
  ~MessageSlot() { FlsFree(index); }
  DWORD index = FlsAlloc([](void* message) { delete static_cast<std::string*>(message); });
};

}  // namespace

std::string environment(const char* name) {
  const std::wstring wide_name = native_path(name);
  std::wstring value(GetEnvironmentVariableW(wide_name.c_str(), nullptr, 0), 0);
  value.resize(GetEnvironmentVariableW(wide_name.c_str(), value.data(), static_cast<DWORD>(value.size())));
  return path_text(value);
}

std::string& thread_message() {
  static const MessageSlot slot;
  auto* message = static_cast<std::string*>(FlsGetValue(slot.index));
  if (message == nullptr) FlsSetValue(slot.index, message = new std::string);
  return *message;
}

}  // namespace kiln
