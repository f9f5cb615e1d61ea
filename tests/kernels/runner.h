// Runs the candidates of a case on a device. The environment narrows or widens a run:
//   KILN_TEST_KERNELS=TEXT  only candidates with TEXT in their names
//   KILN_TEST_LIMIT=N       only N candidates of each family (the name up to its first space)
//   KILN_TEST_VERBOSE=1     names each candidate before it runs, which finds one that hangs
//   KILN_TEST_ALL=1         also what takes too long for every commit
#pragma once

#include <string>
#include <vector>

#include "backend/backend.h"
#include "kernels/case.h"

namespace kiln::testing {

std::string family_of(const std::string& candidate);

/// The candidates that the environment asks for, in the target's order. The general kernel is always the last.
std::vector<Candidate> chosen_candidates(const Target& target, const Case& source, const Group& group);

/// Reports what is wrong as failures of the current test. Returns false if the device can no longer be used.
bool check_candidates(Device& device, const Case& source, Precision precision);

}  // namespace kiln::testing
