#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "core/error.h"

namespace kiln {

enum class Severity : uint8_t { error, warning, info, debug };

/// Where messages and progress go. An empty callback drops them. Only the caller's own thread calls either.
struct Log {
  std::function<void(Severity, const std::string&)> on_message;
  /// Returns false to cancel the work.
  std::function<bool(std::string_view stage, size_t done, size_t total)> on_progress;

  void say(Severity severity, const std::string& message) const {
    if (on_message) on_message(severity, message);
  }
  void warning(const std::string& message) const { say(Severity::warning, message); }
  void info(const std::string& message) const { say(Severity::info, message); }
  void debug(const std::string& message) const { say(Severity::debug, message); }

  void progress(std::string_view stage, size_t done, size_t total) const {
    if (on_progress && !on_progress(stage, done, total)) throw Failure(Fault::cancelled, "cancelled");
  }
};

}  // namespace kiln
