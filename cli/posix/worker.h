#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::cli {

/// A child process that answers messages. A message is a count of fields, and then each field's length and bytes; the
/// numbers have 64 bits. The child finds its socket as descriptor 3, and ends when that closes.
class Worker {
 public:
  /// Its standard output goes to standard error.
  explicit Worker(std::vector<std::string> command);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// Fails if the child has ended.
  std::vector<std::string> ask(const std::vector<std::string_view>& fields);

 private:
  void send_bytes(std::string_view bytes) const;
  void receive_bytes(void* data, size_t bytes) const;
  uint64_t receive_number() const;
  [[noreturn]] void fail_ended() const;

  std::string program_;
  int socket_ = -1;
};

}  // namespace kiln::cli
