// What each system's entry point, in posix/ or windows/, hands over to.
#pragma once

namespace kiln::cli {

inline constexpr int exit_problem_found = 1;
inline constexpr int exit_bad_input = 2;
inline constexpr int exit_machine_fault = 3;

/// Follows a command line in UTF-8.
int exit_status_of(int argc, char** argv);

}  // namespace kiln::cli
