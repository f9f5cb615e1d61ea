#include "backend/cpu/system.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>
#include <thread>

#include "core/error.h"
#include "core/process.h"
#include "core/tensor.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif
#ifdef __linux__
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace kiln::cpu {
namespace {

/// Empty if it cannot be read.
std::string text_of(const std::string& path) {
  std::string text;
  std::ifstream file(path);
  std::getline(file, text, '\0');
  return text;
}

std::optional<double> quota_in(const std::string& folder) {
  // The first file is that of version 2, and says "max" if there is no limit. Version 1 says -1.
  std::istringstream numbers(text_of(folder + "/cpu.max") + text_of(folder + "/cpu.cfs_quota_us") +
                             text_of(folder + "/cpu.cfs_period_us"));
  double quota = 0;
  double period = 0;
  if (numbers >> quota >> period && quota > 0 && period > 0) return quota / period;
  return std::nullopt;
}

}  // namespace

const std::vector<Simd>& instruction_sets() {
  static const std::vector<Simd> sets = [] {
    std::vector<Simd> found;
#ifdef __x86_64__
    if (__builtin_cpu_supports("x86-64-v4")) found.push_back(avx512::make_simd());
    if (__builtin_cpu_supports("x86-64-v3")) found.push_back(avx2::make_simd());
    if (__builtin_cpu_supports("x86-64-v2")) found.push_back(sse4::make_simd());
#else
    found.push_back(neon::make_simd());
#endif
    return found;
  }();
  return sets;
}

const Simd& chosen_instruction_set() {
  const std::vector<Simd>& sets = instruction_sets();
  if (sets.empty())
    fail_machine("this processor lacks SSE4.2; in a virtual machine, pass the host's processor through");
  const std::string wanted = environment("KILN_CPU_ISA");
  if (wanted.empty()) return sets.front();
  for (const Simd& simd : sets) {
    if (simd.name == wanted) return simd;
  }
  fail("KILN_CPU_ISA is \"{}\", but this processor offers {}; name one of those, or unset it", wanted,
       join(sets, ", ", [](const Simd& simd) { return simd.name; }));
}

std::string processor_name() {
#ifdef __x86_64__
  std::array<unsigned, 13> words{};
  for (size_t i = 0; i < 12; i += 4) {
    __get_cpuid(0x80000002 + i / 4, &words[i], &words[i + 1], &words[i + 2], &words[i + 3]);
  }
  std::istringstream brand(reinterpret_cast<const char*>(words.data()));
  std::string name;
  for (std::string word; brand >> word;) name += (name.empty() ? "" : " ") + word;
  return name.empty() ? "x86-64 processor" : name;
#else
  return "Arm processor";
#endif
}

int64_t cache_bytes() {
  int64_t bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
  bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#elif defined(__x86_64__)
  unsigned unused = 0, description = 0;
  __get_cpuid(0x80000006, &unused, &unused, &description, &unused);
  bytes = int64_t{description >> 16} << 10;
#endif
  // A larger one is shared by several cores.
  return bytes > 0 ? std::clamp<int64_t>(bytes, 256 << 10, 2 << 20) : 512 << 10;
}

std::optional<double> core_quota(const std::string& membership, const std::string& root) {
  std::optional<double> least;
  std::istringstream lines(membership);
  for (std::string line; std::getline(lines, line);) {
    // number:controllers:path
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && strf(",{},", controllers).find(",cpu,") == std::string::npos) continue;
    const std::string path = strf("{}/", line.substr(second + 1));
    for (size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
      const auto quota = quota_in(strf("{}{}{}", root, controllers.empty() ? "" : "/cpu", path.substr(0, end)));
      if (quota && (!least || *quota < *least)) least = quota;
    }
  }
  return least;
}

int usable_cores() {
  double cores = std::thread::hardware_concurrency();
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
  cores = std::min(cores, core_quota(text_of("/proc/self/cgroup"), "/sys/fs/cgroup").value_or(cores));
#endif
  return std::max(1, static_cast<int>(std::ceil(cores)));
}

std::shared_ptr<std::byte> allocate_pages(size_t bytes) {
#ifdef __linux__
  constexpr size_t huge = 2 << 20;
  if (bytes >= huge / 4 && bytes < SIZE_MAX / 2) {
    // What is never touched costs nothing. The last huge page is used only if the block fills a fair part of it.
    const size_t length = bytes + 2 * huge;
    void* mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping != MAP_FAILED) {
      std::byte* start = static_cast<std::byte*>(mapping) + (huge - reinterpret_cast<uintptr_t>(mapping) % huge) % huge;
      madvise(start, (bytes + huge / 4) / huge * huge, MADV_HUGEPAGE);
      return {start, [mapping, length](std::byte*) { munmap(mapping, length); }};
    }
  }
#endif
  return allocate_host(bytes);
}

bool has_huge_pages() {
  const std::string setting = text_of("/sys/kernel/mm/transparent_hugepage/enabled");
  return !setting.empty() && setting.find("[never]") == std::string::npos;
}

}  // namespace kiln::cpu
