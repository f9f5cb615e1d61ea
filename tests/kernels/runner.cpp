#include "kernels/runner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <utility>

#include "core/process.h"
#include "kernels/problem.h"

namespace kiln::testing {
namespace {

/// Device memory between two guards.
class Guarded {
 public:
  Guarded(Device& device, Queue& queue, size_t bytes) : bytes_(bytes), memory_(device.allocate(bytes + 2 * guard)) {
    queue.fill(memory_.get(), 0xFF, bytes + 2 * guard);
  }

  std::byte* data() const { return memory_.get() + guard; }
  bool intact(Queue& queue) const {
    std::vector<uint8_t> guards(2 * guard);
    queue.copy(guards.data(), memory_.get(), guard);
    queue.copy(guards.data() + guard, data() + bytes_, guard);
    queue.wait();
    return guards == std::vector<uint8_t>(2 * guard, 0xFF);
  }

 private:
  static constexpr size_t guard = 4096;
  size_t bytes_;
  Memory memory_;
};

class CaseWeights final : public Weights {
 public:
  /// With `widen`, the host holds FP16 constants in FP32.
  CaseWeights(Device& device, Queue& queue, const Group& group, Problem& problem, bool widen)
      : device_(device), queue_(queue) {
    for (size_t i = 0; i < group.input_count(); ++i) {
      View view = group.input(i);
      if (!view.constant) continue;
      if (widen) view.dtype = computed_as(view.dtype);
      Storage& storage = host_.try_emplace(view.buffer, view, problem.sizes()).first->second;
      --storage.origin;  // Constants in a model's file lie at any address.
      copy_elements(problem.inputs()[i].strided(), storage.strided());
      offsets_[view.buffer] = view.offset.evaluate(problem.sizes());
    }
  }

  /// A kernel may ask for another view of the same buffer.
  Strided host(const View& view) const override {
    Strided whole = host_.at(view.buffer).strided();
    const int64_t moved = (view.offset.value() - offsets_.at(view.buffer)) * int64_t(size_of(whole.dtype));
    Ints shape;
    for (const Dim& size : view.shape) shape.push_back(size.is_constant() ? size.value() : 1);
    return {static_cast<std::byte*>(whole.data) + moved, whole.dtype, shape, evaluate(view.strides)};
  }

  const std::byte* packed(const View& view, const std::string& format, size_t bytes,
                          const std::function<void(std::byte*)>& fill) override {
    const std::string key = strf("{} {} {}", view.buffer, format, bytes);
    if (!packed_.contains(key)) {
      const std::shared_ptr<std::byte> staged = allocate_host(bytes);
      std::fill_n(staged.get(), bytes, std::byte{0});
      fill(staged.get());
      queue_.copy(packed_.try_emplace(key, device_, queue_, bytes).first->second.data(), staged.get(), bytes);
      queue_.wait();
    }
    return packed_.at(key).data();
  }

 private:
  Device& device_;
  Queue& queue_;
  mutable std::map<int, Storage> host_;
  std::map<int, int64_t> offsets_;
  std::map<std::string, Guarded> packed_;
};

/// A problem in device memory.
class Bench {
 public:
  Bench(Device& device, Queue& queue, Problem problem)
      : device_(device), queue_(queue), problem_(std::move(problem)), blank_(problem_.blank_output()) {
    for (const Storage& input : problem_.inputs()) {
      inputs_.push_back(device.allocate(input.bytes.size()));
      queue.copy(inputs_.back().get(), input.bytes.data(), input.bytes.size());
    }
    output_ = device.allocate(blank_.bytes.size());
  }

  Problem& problem() { return problem_; }

  /// What is wrong, if anything.
  std::string run(const Kernel& kernel, const Leeway& leeway) {
    const Guarded scratch(device_, queue_, kernel.scratch_bytes(problem_.sizes()));
    Arguments arguments{.output = blank_.at(output_.get()), .scratch = scratch.data(), .sizes = problem_.sizes()};
    for (size_t i = 0; i < inputs_.size(); ++i) {
      arguments.inputs.push_back(problem_.inputs()[i].at(inputs_[i].get()));
      if (kernel.packs(i)) arguments.inputs.back().data = nullptr;
    }
    // Hints must change nothing, so every other run has them.
    arguments.backwards = runs_++ % 2 == 1;
    if (arguments.backwards) arguments.upcoming = {{output_.get(), blank_.bytes.size()}};
    std::vector<std::unique_ptr<Launch>> launches;
    launches.push_back(kernel.bind(arguments));
    const std::unique_ptr<Program> program = queue_.record(std::move(launches));
    Storage output = blank_;
    queue_.fill(output_.get(), 0xFF, output.bytes.size());
    queue_.run(*program);
    queue_.copy(output.bytes.data(), output_.get(), output.bytes.size());
    queue_.wait();
    return problem_.judge(std::move(output), leeway) + (scratch.intact(queue_) ? "" : "\n  it overran its scratch");
  }

  bool inputs_are_unchanged() {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      std::vector<std::byte> now(problem_.inputs()[i].bytes.size());
      queue_.copy(now.data(), inputs_[i].get(), now.size());
      queue_.wait();
      if (std::memcmp(now.data(), problem_.inputs()[i].bytes.data(), now.size()) != 0) return false;
    }
    return true;
  }

 private:
  Device& device_;
  Queue& queue_;
  Problem problem_;
  Storage blank_;
  std::vector<Memory> inputs_;
  Memory output_;
  int runs_ = 0;
};

std::string describe_sizes(const Bindings& sizes) {
  return join(sizes, "", [](const auto& size) { return strf(" {}={}", size.first, size.second); });
}

bool still_works(Queue& queue) {
  try {
    queue.wait();
    return true;
  } catch (const Failure&) {
    return false;
  }
}

}  // namespace

std::string family_of(const std::string& candidate) { return candidate.substr(0, candidate.find(' ')); }

std::vector<Candidate> chosen_candidates(const Target& target, const Case& source, const Group& group) {
  std::vector<Candidate> all = target.candidates(group, {source.sizes[0]});
  ensure(!all.empty(), "a group has no general kernel");
  const Candidate general = all.back();
  all.pop_back();
  const std::string wanted = environment("KILN_TEST_KERNELS");
  std::erase_if(all, [&](const Candidate& each) { return each.name.find(wanted) == std::string::npos; });

  const size_t limit = environment("KILN_TEST_LIMIT").empty() ? all.size() : std::stoul(environment("KILN_TEST_LIMIT"));
  std::map<std::string, size_t> sizes;
  for (const Candidate& each : all) ++sizes[family_of(each.name)];
  std::map<std::string, size_t> seen;
  std::vector<Candidate> chosen;
  for (const Candidate& each : all) {
    const std::string family = family_of(each.name);
    if (seen[family]++ * limit % sizes[family] < limit) chosen.push_back(each);  // Evenly spread, from the first.
  }
  if (chosen.empty() && general.name.find(wanted) == std::string::npos) return {};
  chosen.push_back(general);
  return chosen;
}

bool check_candidates(Device& device, const Case& source, Precision precision) {
  const Group group = source.group(precision);
  std::vector<Candidate> candidates = chosen_candidates(device.target(), source, group);
  if (candidates.empty()) return true;
  std::rotate(candidates.begin(), candidates.end() - 1, candidates.end());  // The others are compared with it.

  const std::unique_ptr<Queue> queue = device.make_queue();
  std::vector<Bench> benches;
  benches.reserve(source.sizes.size());
  for (const Bindings& sizes : source.sizes) benches.emplace_back(device, *queue, Problem(source, group, sizes));
  CaseWeights weights(device, *queue, group, benches[0].problem(), source.name.size() % 2 == 0);

  std::vector<std::string> declined;
  for (const Candidate& candidate : candidates) {
    const bool general = &candidate == candidates.data();
    const std::string title =
        strf("{} {} {} \"{}\"", source.name, name_of(precision), device.target().architecture(), candidate.name);
    if (environment("KILN_TEST_VERBOSE") == "1") std::fprintf(stderr, "%s\n", title.c_str());
    const bool vendor = family_of(candidate.name) == "cudnn" || family_of(candidate.name) == "cublaslt";
    const Leeway leeway{candidate.error_growth, vendor && size_of(group.output.dtype) == 2};
    try {
      const std::unique_ptr<Kernel> kernel = device.load({&group, candidate.name}, weights);
      if (!kernel) declined.push_back(candidate.name);
      for (Bench& bench : benches) {
        const Bindings& sizes = bench.problem().sizes();
        if (kernel && kernel->applies(sizes)) {
          const std::string faults = bench.run(*kernel, leeway);
          if (!faults.empty()) ADD_FAILURE() << title << describe_sizes(sizes) << faults;
        } else if (general) {
          ADD_FAILURE() << title << describe_sizes(sizes) << "\n  the general kernel must always apply";
        }
      }
    } catch (const std::exception& error) {
      ADD_FAILURE() << title << "\n  " << error.what();
      if (!still_works(*queue)) return false;
    }
  }
  for (Bench& bench : benches) EXPECT_TRUE(bench.inputs_are_unchanged()) << source.name;
  if (!declined.empty()) std::printf("  declined: %s\n", join(declined, "; ").c_str());
  return true;
}

}  // namespace kiln::testing
