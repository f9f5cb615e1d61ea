#include "backend/cpu/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <system_error>

#include "backend/cpu/system.h"
#include "core/error.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace kiln::cpu {
namespace {

/// Arithmetic on denormals can be a hundred times as slow. The thread gets its own settings back afterwards.
class FlushDenormals {
 public:
  FlushDenormals() : saved_(get()) { set(flushing); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { set(saved_); }

 private:
#ifdef __x86_64__
  static constexpr uint64_t flushing = 0x9fc0;  // Also rounds to nearest and masks exceptions.
  static uint64_t get() { return _mm_getcsr(); }
  static void set(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#else
  static constexpr uint64_t flushing = 1 << 24;
  static uint64_t get() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

  uint64_t saved_;
};

void relax() {
#ifdef __x86_64__
  _mm_pause();
#else
  asm volatile("yield");
#endif
}

/// Waits for about as long as the gaps within a run last. It yields now and then, in case that whoever it waits for
/// needs this core.
template <class Condition>
bool spin_until(const Condition& holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
  do {
    for (int i = 0; i < 256; ++i) {
      if (holds()) return true;
      relax();
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace

void Workspace::grow(Area& area, size_t bytes) {
  area = {};
  const size_t roomy = bytes + bytes / 4 + 64;
  area = {allocate_pages(roomy), roomy};
}

struct ThreadPool::Job {
  const Task* task = nullptr;
  std::atomic_flag failed;
  std::exception_ptr failure;
};

ThreadPool::ThreadPool(int threads) : threads_(threads) {
  for (Post& post : posts_) post.shares = std::vector<Share>(threads);
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail_machine("cannot start {} threads ({}); ask for fewer", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int64_t count, const Task& task, Workspace& workspace) {
  const FlushDenormals flush;
  struct Presence {
    std::atomic<int>& callers;
    ~Presence() { --callers; }
  };
  const Presence presence{callers_};
  auto* post = posts_.end();
  if (++callers_ < threads_ && count > 1) {
    post = std::ranges::find_if(posts_, [](Post& other) { return !other.taken.exchange(true); });
  }
  if (post == posts_.end()) {
    for (int64_t number = 0; number < count; ++number) task(number, workspace);
    return;
  }

  Job job{.task = &task};
  for (int thread = 0; thread < threads_; ++thread) {
    post->shares[thread].next.store(count * thread / threads_, std::memory_order_relaxed);
    post->shares[thread].end = count * (thread + 1) / threads_;
  }
  post->job = &job;
  if (sleepers_ > 0) {
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }
  work(*post, job, 0, workspace);
  if (!spin_until([&] { return post->visitors == 0; })) {
    for (int visitors = post->visitors; visitors != 0; visitors = post->visitors) post->visitors.wait(visitors);
  }
  post->taken = false;
  if (job.failure) std::rethrow_exception(job.failure);
}

void ThreadPool::work(Post& post, Job& job, int thread, Workspace& workspace) const {
  for (int i = 0; i < threads_; ++i) {
    Share& share = post.shares[(thread + i) % threads_];
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      const int64_t number = share.next.fetch_add(1, std::memory_order_relaxed);
      try {
        if (number < share.end) (*job.task)(number, workspace);
      } catch (...) {
        if (!job.failed.test_and_set()) job.failure = std::current_exception();
      }
    }
  }
  post.job = nullptr;  // Every task has been taken.
}

ThreadPool::Post* ThreadPool::post_for(int thread) {
  const int callers = callers_;
  if (callers == 0 || thread + callers > threads_) return nullptr;
  for (size_t i = 0; i < posts_.size(); ++i) {
    Post& post = posts_[(thread % callers + i) % posts_.size()];
    if (post.job != nullptr) return &post;
  }
  return nullptr;
}

ThreadPool::Post* ThreadPool::await_post(int thread) {
  Post* post = nullptr;
  const auto ready = [&] {
    post = post_for(thread);
    return post != nullptr || stopping_;
  };
  while (!spin_until(ready)) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    if (!ready()) wake_.wait(lock);
    --sleepers_;
  }
  return post;
}

void ThreadPool::serve(int thread) {
  const FlushDenormals flush;
  Workspace workspace;
  while (Post* post = await_post(thread)) {
    // The caller keeps its job alive for as long as the post has visitors.
    ++post->visitors;
    if (Job* job = post->job) work(*post, *job, thread, workspace);
    if (--post->visitors == 0) post->visitors.notify_all();
  }
}

}  // namespace kiln::cpu
