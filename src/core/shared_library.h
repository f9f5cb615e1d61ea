#pragma once

#include <cstdint>
#include <string>

namespace kiln {

/// Never closed: NVIDIA's libraries keep threads and exit handlers, and plans keep plugins.
class SharedLibrary {
 public:
  /// When the functions that it needs of other libraries are looked for, where the system leaves a choice.
  enum class Binding : uint8_t { lazy, now };

  /// A name without a folder is left to the system's search.
  explicit SharedLibrary(std::string path, Binding binding = Binding::lazy);

  explicit operator bool() const { return handle_ != nullptr; }
  /// The same for each opening of one file.
  void* handle() const { return handle_; }
  /// Why it did not open.
  const std::string& error() const { return error_; }
  /// Null if it is not there.
  void* find(const char* symbol) const;
  /// Fails if it is not there.
  template <class Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(require(symbol));
  }

 private:
  void* require(const char* symbol) const;

  std::string path_, error_;
  void* handle_ = nullptr;
};

/// Fails if the file is no library of this system's, or is cut short. A loader may die of such a one.
void expect_whole_library(const std::string& path);

}  // namespace kiln
