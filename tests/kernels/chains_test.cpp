// Every kernel for a chain: against its links run apart, over every element, and in an engine against the reference.
#include "runtime/chains.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <set>

#include "backend/devices.h"
#include "compile/trial.h"
#include "compile/tuner.h"
#include "core/process.h"
#include "kernels/chain_cases.h"
#include "kernels/runner.h"
#include "runtime/scheduling.h"
#include "support/gpu.h"

namespace kiln::testing {
namespace {

/// The reference is too slow for more.
constexpr double most_judged_flops = 2e8;

/// A case, lowered, with what a target offers for its chains.
struct Offers {
  struct Offer {
    size_t first = 0;
    Group chain;
    std::vector<Candidate> candidates;
  };

  Offers(const ChainCase& source, Precision precision, const Target& target)
      : options{.precision = precision,
                .half_io = precision == Precision::fp16,
                .channels_last_io = true,
                .effort = 0,
                .vendor_libraries = false} {
    source.build(net);
    const StagedSchedule schedule = runtime::schedule_for(*net.graph, options, "cuda");
    const runtime::Chains chains(schedule);
    for (size_t first = 0; first < schedule.groups.size(); ++first) {
      flops += schedule.groups[first].flops(source.sizes[0]);
      for (size_t count = 2; count <= runtime::longest_chain; ++count) {
        const std::optional<Group> chain = chains.starting_at(first, count);
        if (!chain || !target.may_chain(chain->links())) continue;
        std::vector<Candidate> candidates = target.candidates(*chain, {source.sizes[0], false});
        std::erase_if(candidates, [&](const Candidate& each) { return family_of(each.name) != source.family; });
        if (!candidates.empty()) all.push_back({first, *chain, candidates});
      }
    }
  }

  Net net;
  PlanOptions options;
  double flops = 0;
  std::vector<Offer> all;
};

TEST(Chains, AreOfferedWhereTheyHold) {
  const std::unique_ptr<Target> target = cuda_target("sm_90a");
  for (const ChainCase& source : chain_cases()) {
    for (const Precision precision : source.precisions) {
      EXPECT_EQ(Offers(source, precision, *target).all.empty(), source.name.ends_with("_refused"))
          << source << " " << name_of(precision);
    }
  }
}

TEST(Chains, Compile) {
  if (std::string why; !can_compile_cuda(&why)) GTEST_SKIP() << why;
  const bool everything = environment("KILN_TEST_ALL") == "1";
  for (const char* architecture : {"sm_86", "sm_90a"}) {
    const std::unique_ptr<Target> target = cuda_target(architecture);
    std::set<std::string> families;
    for (const ChainCase& source : chain_cases()) {
      if (!families.insert(source.family).second && !everything) continue;
      for (const Offers::Offer& offer : Offers(source, source.precisions[0], *target).all) {
        EXPECT_FALSE(target->compile({{&offer.chain, offer.candidates[0].name}}, {}).empty()) << source;
      }
    }
  }
}

class CudaChains : public ::testing::TestWithParam<ChainCase> {
 protected:
  void SetUp() override {
    static std::string why;
    static const std::shared_ptr<Device> shared = try_open_cuda(&why);
    if (!shared) GTEST_SKIP() << why;
    device = shared;
  }

  void verify(const Offers::Offer& offer) const {
    std::deque<Specimen> specimens;
    std::vector<KernelChoice> kernels;
    for (const Bindings& sizes : GetParam().sizes) {
      const Specimen& specimen = specimens.emplace_back(offer.chain, sizes, 1, device->target());
      for (const KernelChoice& judge : specimen.judges()) kernels.push_back(judge);
      for (const Candidate& candidate : offer.candidates) kernels.push_back({&specimen.group(), candidate.name});
    }
    device->target().compile(kernels, {});
    const std::unique_ptr<Queue> queue = device->make_queue();
    for (const Specimen& specimen : specimens) {
      Trial trial(specimen, *device, *queue);
      for (const Candidate& candidate : offer.candidates) {
        const Contender* contender = trial.enter(candidate.name);
        ASSERT_NE(contender, nullptr) << candidate.name;
        EXPECT_EQ(trial.verify(*contender).value_or(""), "") << candidate.name;
      }
    }
  }

  void judge(const Offers& offers, const Offers::Offer& offer) const {
    TimingCache cache("", {});
    Tuning tuning = tune(*offers.net.graph, offers.options, device->target(), device.get(), cache, true, {});
    for (std::vector<Tuning::Pick>& picks : tuning.picks)
      std::erase_if(picks, [](const Tuning::Pick& pick) { return pick.covers > 1; });
    const std::string& kernel = offer.candidates[0].name;
    std::vector<Tuning::Pick>& picks = tuning.picks[offer.first];
    picks.insert(picks.begin(), {kernel, picks[0].tuned_at, offer.chain.earlier.size() + 1});
    runtime::Context context(
        std::make_shared<const runtime::Engine>(PlanData{offers.net.graph, offers.options}, tuning, device));
    for (const Bindings& sizes : GetParam().sizes) {
      EXPECT_TRUE(runs_right(context, offers.net, sizes, offers.options)) << kernel;
      EXPECT_EQ(std::ranges::count(context.profile(), kernel, &runtime::LayerProfile::kernel), 1);
    }
  }

  std::shared_ptr<Device> device;
};

TEST_P(CudaChains, Kernels) {
  for (const Precision precision : GetParam().precisions) {
    SCOPED_TRACE(name_of(precision));
    const Offers offers(GetParam(), precision, device->target());
    for (const Offers::Offer& offer : offers.all) {
      verify(offer);
      if (offers.flops < most_judged_flops) judge(offers, offer);
    }
  }
}

std::vector<ChainCase> runnable_cases() {
  std::vector<ChainCase> cases = chain_cases();
  std::erase_if(cases, [](const ChainCase& each) { return each.name.ends_with("_refused"); });
  return cases;
}

INSTANTIATE_TEST_SUITE_P(, CudaChains, ::testing::ValuesIn(runnable_cases()),
                         [](const auto& row) { return row.param.name; });

}  // namespace
}  // namespace kiln::testing
