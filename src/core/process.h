// What belongs to the process and its threads.
#pragma once

#include <string>

namespace kiln {

/// In UTF-8; empty if it is not set.
std::string environment(const char* name);

/// A text of the calling thread's own, for its last failure.
std::string& thread_message();

}  // namespace kiln
