#include "reference/parallel.h"

#include <algorithm>
#include <future>
#include <utility>
#include <vector>

namespace kiln::reference {
namespace {

constexpr double least_work_for_a_thread = 1 << 19;
thread_local int lent_threads = 1;

}  // namespace

Threads::Threads(int count) : former_(std::exchange(lent_threads, std::max(count, 1))) {}
Threads::~Threads() { lent_threads = former_; }

void in_parallel(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& work) {
  const double worthwhile = static_cast<double>(count) * static_cast<double>(cost) / least_work_for_a_thread;
  const auto parts = static_cast<int64_t>(std::clamp<double>(worthwhile, 1, lent_threads));
  std::vector<std::future<void>> others;
  for (int64_t part = 1; part < parts; ++part) {
    others.push_back(std::async(std::launch::async, work, count * part / parts, count * (part + 1) / parts));
  }
  work(0, count / parts);
  for (std::future<void>& other : others) other.get();
}

}  // namespace kiln::reference
