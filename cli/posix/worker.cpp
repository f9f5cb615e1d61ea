#include "worker.h"

#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "core/error.h"

namespace kiln::cli {

Worker::Worker(std::vector<std::string> command) : program_(command.at(0)) {
  constexpr int childs_socket = 3;
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category());
  }
  std::vector<char*> words(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) words[i] = command[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], childs_socket);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    fail("{} cannot be started: {}", program_, std::generic_category().message(error));
  }
  socket_ = ends[0];
}

Worker::~Worker() { close(socket_); }

std::vector<std::string> Worker::ask(const std::vector<std::string_view>& fields) {
  const auto send_number = [&](uint64_t number) {
    send_bytes({reinterpret_cast<const char*>(&number), sizeof number});
  };
  send_number(fields.size());
  for (const std::string_view field : fields) send_number(field.size()), send_bytes(field);
  std::vector<std::string> answer(receive_number());
  for (std::string& field : answer) {
    field.resize(receive_number());
    receive_bytes(field.data(), field.size());
  }
  return answer;
}

void Worker::send_bytes(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t sent = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) fail_ended();
    if (sent > 0) bytes.remove_prefix(sent);
  }
}

void Worker::receive_bytes(void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t received = recv(socket_, static_cast<char*>(data) + done, bytes - done, 0);
    if (received == 0 || (received < 0 && errno != EINTR)) fail_ended();
    if (received > 0) done += received;
  }
}

uint64_t Worker::receive_number() const {
  uint64_t number = 0;
  receive_bytes(&number, sizeof number);
  return number;
}

void Worker::fail_ended() const { fail("{} ended without an answer; see what it said above", program_); }

}  // namespace kiln::cli
