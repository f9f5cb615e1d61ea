// CUDA kernels compile without a GPU.
#include <gtest/gtest.h>

#include <deque>
#include <map>
#include <set>

#include "backend/devices.h"
#include "core/process.h"
#include "kernels/runner.h"

namespace kiln::testing {
namespace {

bool everything() { return environment("KILN_TEST_ALL") == "1"; }

/// The first, the middle and the last.
std::vector<KernelChoice> spread(const std::vector<KernelChoice>& all) {
  if (everything() || all.size() <= 3) return all;
  return {all.front(), all[all.size() / 2], all.back()};
}

class Compile : public ::testing::TestWithParam<std::string> {};

TEST_P(Compile, Kernels) {
  if (std::string why; !can_compile_cuda(&why)) GTEST_SKIP() << why;
  const std::unique_ptr<Target> target = cuda_target(GetParam());
  EXPECT_EQ(target->architecture(), GetParam());

  std::deque<Group> groups;
  std::map<std::string, std::vector<KernelChoice>> kinds;
  for (const Case& source : all_cases()) {
    for (const Precision precision : source.precisions()) {
      const Group& group = groups.emplace_back(source.group(precision));
      std::set<std::string> families;
      for (const Candidate& candidate : chosen_candidates(*target, source, group)) {
        const std::string family = family_of(candidate.name);
        if (!families.insert(family).second && !everything()) continue;
        kinds[strf("{} {}", family, name_of(group.op))].push_back({&group, candidate.name});
      }
    }
  }
  for (const auto& [kind, kernels] : kinds) {
    try {
      const Code code = target->compile(spread(kernels), {});
      EXPECT_FALSE(code.empty()) << kind;
      for (const auto& [key, cubin] : code) EXPECT_TRUE(cubin.view().starts_with("\177ELF")) << kind;
    } catch (const Failure& failure) {
      ADD_FAILURE() << kind << ": " << failure.what();
    }
  }
}

std::vector<std::string> architectures() {
  if (everything()) return {"sm_80", "sm_86", "sm_89", "sm_90a", "sm_120"};
  return {"sm_86", "sm_90a"};
}

INSTANTIATE_TEST_SUITE_P(, Compile, ::testing::ValuesIn(architectures()), [](const auto& row) { return row.param; });

}  // namespace
}  // namespace kiln::testing
