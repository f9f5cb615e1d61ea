#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace kiln::cpu {

/// One thread's own memory, which grows to what its tasks need and is then reused.
class Workspace {
 public:
  enum class Use : uint8_t { registers, patches, table, left, right, sums, results };

  /// Uninitialised, aligned to 64 bytes, and valid until the next request for the same use.
  template <class T>
  T* get(Use use, int64_t count) {
    Area& area = areas_[static_cast<size_t>(use)];
    // NOLINTNEXTLINE(bugprone-sizeof-expression): some areas hold pointers.
    const size_t bytes = static_cast<size_t>(count) * sizeof(T);
    if (bytes >= area.bytes) grow(area, bytes);
    return reinterpret_cast<T*>(area.memory.get());
  }

 private:
  struct Area {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
  };
  static void grow(Area& area, size_t bytes);

  std::array<Area, static_cast<size_t>(Use::results) + 1> areas_;
};

using Task = std::function<void(int64_t number, Workspace& workspace)>;

/// Workers that help their callers. They spin briefly for more work, and then sleep.
class ThreadPool {
 public:
  /// The caller counts as one of the threads.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }

  /// Runs tasks 0 to count - 1 with denormals flushed to 0, and throws what one of them threw. Any number of threads
  /// may call at once: each further caller takes the place of a worker, so that the cores are not oversubscribed.
  void run(int64_t count, const Task& task, Workspace& workspace);

 private:
  struct Job;
  /// Tasks that one thread starts with. When its own are done it takes those of the others.
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end = 0;
  };
  /// Where a caller posts its job.
  struct alignas(64) Post {
    std::atomic<Job*> job;
    std::atomic<int> visitors;
    std::atomic<bool> taken;
    std::vector<Share> shares;
  };

  void work(Post& post, Job& job, int thread, Workspace& workspace) const;
  Post* post_for(int thread);
  Post* await_post(int thread);
  void serve(int thread);
  void stop();

  int threads_;
  std::array<Post, 8> posts_;
  alignas(64) std::atomic<int> callers_;
  std::atomic<int> sleepers_;
  std::atomic<bool> stopping_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> workers_;
};

}  // namespace kiln::cpu
