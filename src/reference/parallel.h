// The reference works on one thread unless it is lent more. Its results are the same either way.
#pragma once

#include <cstdint>
#include <functional>

namespace kiln::reference {

/// While it lives, what this thread asks of the reference is spread over so many threads.
class Threads {
 public:
  explicit Threads(int count);
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads();

 private:
  int former_;
};

/// Calls `work` with ranges that make up [0, count). `cost` is about the number of multiplications for each item.
void in_parallel(int64_t count, int64_t cost, const std::function<void(int64_t first, int64_t end)>& work);

}  // namespace kiln::reference
