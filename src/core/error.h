#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

#include "core/text.h"

namespace kiln {

/// Who can put an error right.
enum class Fault : uint8_t {
  input,      ///< The user: a model, a plan, an option or a buffer.
  machine,    ///< Memory, the driver or the disk.
  internal,   ///< A bug of ours.
  cancelled,  ///< The progress callback asked to stop.
};

class Failure : public std::runtime_error {
 public:
  Failure(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
  Fault fault() const { return fault_; }

  /// The same failure, said of a file or node.
  Failure within(std::string_view place) const { return {fault_, strf("{}: {}", place, what())}; }

 private:
  Fault fault_;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> pattern, Args&&... arguments) {
  throw Failure(Fault::input, format_packed(pattern, fmt::make_format_args(arguments...)));
}

template <class... Args>
[[noreturn]] void fail_machine(fmt::format_string<Args...> pattern, Args&&... arguments) {
  throw Failure(Fault::machine, format_packed(pattern, fmt::make_format_args(arguments...)));
}

[[noreturn]] inline void fail_internal(std::string_view what) {
  throw Failure(Fault::internal, strf("internal error: {}; please report it", what));
}

/// For our own invariants. Bad input gets `fail`.
inline void ensure(bool holds, std::string_view what) {
  if (!holds) fail_internal(what);
}

}  // namespace kiln
