#include "core/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <random>
#include <utility>

#include "core/error.h"
#include "core/file_errors.h"
#include "core/process.h"

namespace kiln {
namespace {

struct Unmap {
  size_t size;
  void operator()(const std::byte* start) const { munmap(const_cast<std::byte*>(start), size); }
};

std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

std::string link_to(int descriptor) { return strf("/proc/self/fd/{}", descriptor); }

/// A file without a name leaves nothing behind, however the process ends. Null where the system cannot make one.
std::FILE* open_unnamed(const std::string& folder) {
  const int descriptor = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0) return nullptr;
  std::FILE* file = access(link_to(descriptor).c_str(), F_OK) == 0 ? fdopen(descriptor, "wb") : nullptr;
  if (file == nullptr) close(descriptor);
  return file;
}

}  // namespace

Blob map_file(const std::string& path) {
  if (path.empty()) fail("the file name is empty");
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) fail_file(path, "open", errno);
  if (!S_ISREG(status.st_mode)) fail_no_file(path, S_ISDIR(status.st_mode));
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail_file(path, "open", errno);
  fstat(descriptor, &status);  // A build may have put another file at the path since.
  const auto size = static_cast<size_t>(status.st_size);
  void* start = size == 0 ? nullptr : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int code = errno;
  close(descriptor);
  if (start == MAP_FAILED) fail_file(path, "read", code);
  if (size == 0) return {};
  return {{static_cast<const std::byte*>(start), Unmap{size}}, size};
}

void release_pages(const Blob& bytes) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  // Small tensors share a page, which each would drop and read again.
  if (bytes.size < page || std::get_deleter<Unmap>(bytes.data) == nullptr) return;
  const size_t lead = reinterpret_cast<uintptr_t>(bytes.data.get()) % page;
  madvise(const_cast<std::byte*>(bytes.data.get()) - lead, bytes.size + lead, MADV_DONTNEED);
}

FileWriter::FileWriter(std::string path) : path_(std::move(path)), target_(path_) {
  static std::atomic<int> serial;
  if (path_.empty()) fail("the file name is empty");
  struct stat status{};
  const bool exists = stat(path_.c_str(), &status) == 0;
  if (!exists && errno != ENOENT) fail_file(path_, "write", errno);
  std::array<char, PATH_MAX> resolved{};
  const bool replaces = exists && S_ISREG(status.st_mode) && realpath(path_.c_str(), resolved.data()) != nullptr;
  if (replaces) target_ = resolved.data();
  if (replaces || !exists) {
    temporary_ = strf("{}kiln-{}-{}-{:x}.part", folder_of(target_), getpid(), serial++, std::random_device()());
    file_ = open_unnamed(folder_of(target_));
    unnamed_ = file_ != nullptr;
  }
  if (!unnamed_) file_ = std::fopen((temporary_.empty() ? path_ : temporary_).c_str(), "wbe");
  if (file_ == nullptr) fail_file(path_, "write", errno);
  if (replaces) fchmod(fileno(file_), status.st_mode & ACCESSPERMS);
}

FileWriter::~FileWriter() {
  if (file_ != nullptr) std::fclose(file_);
  if (!temporary_.empty()) std::remove(temporary_.c_str());
}

void FileWriter::commit() {
  if (std::fflush(file_) != 0) fail_file(path_, "write", errno);
  if (unnamed_ &&
      linkat(AT_FDCWD, link_to(fileno(file_)).c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    fail_file(path_, "write", errno);
  }
  if (std::fclose(std::exchange(file_, nullptr)) != 0) fail_file(path_, "write", errno);
  if (!temporary_.empty() && std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_file(path_, "write", errno);
  temporary_.clear();
}

std::FILE* open_file(const std::string& path, const char* mode) { return std::fopen(path.c_str(), mode); }

std::FILE* open_temporary_file() { return std::tmpfile(); }

std::string cache_folder() {
  if (const std::string cache = environment("XDG_CACHE_HOME"); !cache.empty()) return cache + "/kiln";
  const std::string home = environment("HOME");
  return home.empty() ? "" : home + "/.cache/kiln";
}

}  // namespace kiln
