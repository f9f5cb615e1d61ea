// What `kiln doctor` says of the GPU.
#include <algorithm>

#include "backend/cuda/card.h"
#include "backend/cuda/driver.h"
#include "backend/cuda/libraries.h"
#include "backend/cuda/nvrtc_api.h"
#include "backend/cuda/vendor/cublaslt.h"
#include "backend/cuda/vendor/cudnn.h"
#include "backend/devices.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

using Findings = std::vector<Finding>;
using enum Finding::Level;

/// Returns the newest architecture among the cards that Kiln can use, or 0.
int examine_cards(Findings& findings) {
  const int version = driver_version();
  int newest = 0;
  try {
    const int count = card_count();
    findings.push_back({ok, "driver", strf("runs CUDA up to {}", describe_cuda_version(version))});
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      const Card card = find_card(ordinal);
      const std::string topic = strf("cuda:{}", ordinal);
      if (const std::string objection = card.objection(); !objection.empty()) {
        findings.push_back({problem, topic, objection});
        continue;
      }
      findings.push_back({ok, topic,
                          strf("{}, sm_{}, {} multiprocessors, {}", card.name, card.chip.sm, card.chip.multiprocessors,
                               describe_bytes(card.memory_bytes))});
      newest = std::max(newest, card.chip.sm);
    }
  } catch (const Failure& failure) {
    findings.push_back({version == 0 ? note : problem, "driver", failure.what()});  // Many machines have no GPU.
  }
  return newest;
}

struct Chosen {
  std::string path, release;
};

/// Says which copy `choose` takes, and why not each of the others.
void examine_library(Component component, const std::function<Chosen()>& choose, Finding::Level if_missing,
                     Findings& findings) {
  const std::string topic(name_of(component));
  const std::vector<Copy> copies = find_copies(component);  // Before loading one changes their order.
  Chosen chosen;
  try {
    chosen = choose();
  } catch (const Failure& failure) {
    findings.push_back({if_missing, topic, failure.what()});  // It lists the copies.
    return;
  }
  for (const Copy& copy : copies) {
    const std::string place = strf("{} (from {})", copy.path, copy.source);
    if (copy.path == chosen.path) {
      findings.push_back({ok, topic, strf("using {} in {}", chosen.release, place)});
      continue;
    }
    const std::string objection = objection_to(component, copy, driver_version());
    findings.push_back({note, topic, strf("not using {}{}{}", place, objection.empty() ? "" : ": ", objection)});
  }
}

}  // namespace
}  // namespace kiln::cuda

std::vector<kiln::Finding> kiln::examine_cuda() {
  using namespace cuda;
  Findings findings;
  const int sm = examine_cards(findings);
  const auto chosen = [](const auto& api) { return Chosen{api.copy.path, api.release}; };
  examine_library(
      Component::nvrtc, [&] { return chosen(nvrtc_for(std::max(sm, oldest_sm))); }, sm != 0 ? problem : note, findings);
  examine_library(Component::cublaslt, [&] { return chosen(cublaslt::api()); }, note, findings);
  examine_library(Component::cudnn, [&] { return chosen(cudnn::api()); }, note, findings);
  return findings;
}
