#include <algorithm>
#include <chrono>
#include <cstring>

#include "backend/cpu/candidates.h"
#include "backend/cpu/compare.h"
#include "backend/cpu/preprocessor.h"
#include "backend/cpu/system.h"
#include "backend/devices.h"
#include "backend/preprocessor.h"

namespace kiln {
namespace cpu {
namespace {

constexpr int most_threads = 1024;

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

struct CpuProgram : Program {
  std::vector<std::unique_ptr<Launch>> launches;
};

class CpuQueue : public Queue {
 public:
  std::unique_ptr<Program> record(std::vector<std::unique_ptr<Launch>> launches,
                                  std::unique_ptr<Program> /*recycled*/) override {
    auto program = std::make_unique<CpuProgram>();
    program->launches = std::move(launches);
    return program;
  }
  void use_stream(std::optional<void*> /*stream*/) override {}
  void run(Program& program) override {
    for (const auto& launch : static_cast<CpuProgram&>(program).launches) static_cast<Passes&>(*launch).run(workspace_);
  }
  void fill(void* to, uint8_t byte, size_t bytes) override {
    if (bytes > 0) std::memset(to, byte, bytes);
  }
  void copy(void* to, const void* from, size_t bytes) override {
    if (bytes > 0) std::memmove(to, from, bytes);
  }
  void wait() override {}
  double seconds_for(const std::function<void()>& work) override { return seconds_of(work); }

 private:
  Workspace workspace_;
};

class CpuTarget : public Target {
 public:
  explicit CpuTarget(Machine& machine) : machine_(machine) {}

  std::string kind() const override { return "cpu"; }
  std::string architecture() const override { return machine_.simd.name; }
  std::string revision() const override { return KILN_CPU_REVISION; }
  std::vector<Candidate> candidates(const Group& group, const CandidateOptions& options) const override {
    return list_candidates(machine_, group, options.sizes);
  }
  bool prefers_small_pairs() const override { return machine_.simd.byte_words == Words::small_quads; }
  Code compile(const std::vector<KernelChoice>& /*kernels*/, const Log& /*log*/) override { return {}; }
  void adopt(const Code& /*code*/) override {}

 private:
  Machine& machine_;
};

/// The best of a few tries, since other programs can only slow one down.
double least_seconds(Machine& machine, int64_t tasks, const Task& task) {
  Workspace workspace;
  double least = 1e9;
  for (int i = 0; i < 5; ++i) least = std::min(least, seconds_of([&] { machine.pool.run(tasks, task, workspace); }));
  return least;
}

Peak measure_peak(Machine& machine) {
  const Simd& simd = machine.simd;
  const int64_t tasks = int64_t{16} * machine.pool.threads();
  constexpr int64_t rounds = 40000;
  const double flops = simd.saturate(rounds) * static_cast<double>(tasks) /
                       least_seconds(machine, tasks, [&](int64_t, Workspace&) { simd.saturate(rounds); });

  // Reads more than the cores' own caches hold.
  constexpr int64_t columns = 256;
  const int64_t rows = divide_up(64 << 10, tasks);
  const size_t bytes = tasks * rows * columns * sizeof(float);
  const Memory memory = allocate_pages(bytes);
  std::memset(memory.get(), 0, bytes);
  const double seconds = least_seconds(machine, tasks, [&](int64_t task, Workspace&) {
    std::array<float, columns> sums;
    const Rows in{reinterpret_cast<const float*>(memory.get()) + task * rows * columns, columns};
    simd.fold_each_column(Fold::sum, in, rows, columns, sums.data());
  });
  return {flops, static_cast<double>(bytes) / seconds};
}

class CpuDevice : public Device {
 public:
  explicit CpuDevice(int threads) : machine_{chosen_instruction_set(), cache_bytes(), ThreadPool(threads)} {}

  Target& target() override { return target_; }
  std::string id() const override { return "cpu"; }
  std::string description() const override {
    const int threads = machine_.pool.threads();
    static const std::string processor = processor_name();  // Slow to ask for in a virtual machine.
    return strf("{}, {}, {} thread{}", processor, machine_.simd.name, threads, threads == 1 ? "" : "s");
  }
  bool is_host() const override { return true; }
  Peak peak(Precision precision) override {
    std::call_once(measured_, [this] { peak_ = measure_peak(machine_); });
    const double at_once = precision != Precision::int8 ? 1 : machine_.simd.byte_words == Words::quads ? 4 : 2;
    return {peak_.flops_per_second * at_once, peak_.bytes_per_second};
  }

  Memory allocate(size_t bytes) override { return allocate_pages(bytes); }
  std::unique_ptr<Queue> make_queue() override { return std::make_unique<CpuQueue>(); }
  std::unique_ptr<Kernel> load(const KernelChoice& choice, Weights& weights) override {
    return load_kernel(machine_, choice, weights);
  }
  std::unique_ptr<Launch> launch_of(const ForeignWork& work, const std::string& /*what*/) override {
    auto passes = std::make_unique<Passes>(machine_, nullptr);
    passes->add(1, [work](int64_t, Workspace&) { work(nullptr); });  // A single task stays on the caller's thread.
    return passes;
  }
  std::unique_ptr<Preprocessor> make_preprocessor() override { return cpu::make_preprocessor(machine_); }
  std::optional<int64_t> first_mismatch(Queue& /*queue*/, const Comparison& comparison) override {
    return cpu::first_mismatch(machine_, comparison);
  }

 private:
  Machine machine_;
  CpuTarget target_{machine_};
  std::once_flag measured_;
  Peak peak_;
};

}  // namespace
}  // namespace cpu

std::shared_ptr<Device> open_cpu(int threads) {
  if (threads < 0 || threads > cpu::most_threads) {
    fail("cannot run on {} threads; ask for 1 to {}, or for 0 to use every core", threads, cpu::most_threads);
  }
  return std::make_shared<cpu::CpuDevice>(threads == 0 ? std::min(cpu::usable_cores(), cpu::most_threads) : threads);
}

std::vector<Finding> examine_cpu() {
  using Level = Finding::Level;
  std::vector<Finding> findings{{Level::ok, "processor",
                                 strf("{}; usable cores: {}; second-level cache: {} each", cpu::processor_name(),
                                      cpu::usable_cores(), describe_bytes(cpu::cache_bytes()))}};
  try {
    const cpu::Simd& chosen = cpu::chosen_instruction_set();
    const std::vector<cpu::Simd>& sets = cpu::instruction_sets();
    const bool best = &chosen == sets.data();
    findings.push_back({best ? Level::ok : Level::note, "instructions",
                        strf("using {}{}; the processor has {}", chosen.name, best ? "" : ", as KILN_CPU_ISA asks",
                             join(sets, ", ", [](const cpu::Simd& simd) { return simd.name; }))});
  } catch (const Failure& failure) {
    findings.push_back({Level::problem, "instructions", failure.what()});
  }
#ifdef __linux__
  findings.push_back(cpu::has_huge_pages()
                         ? Finding{Level::ok, "huge pages", "available for weights and activations"}
                         : Finding{Level::note, "huge pages",
                                   "off; large models run faster with transparent huge pages set to madvise"});
#endif
  return findings;
}

}  // namespace kiln
