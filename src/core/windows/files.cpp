#include "core/files.h"

#include <windows.h>

#include <atomic>
#include <cerrno>
#include <memory>
#include <random>
#include <utility>

#include "core/error.h"
#include "core/file_errors.h"
#include "core/paths.h"
#include "core/process.h"

namespace kiln {
namespace {

using Handle = std::unique_ptr<void, decltype(&CloseHandle)>;

struct Unmap {
  void operator()(const std::byte* start) const { UnmapViewOfFile(start); }
};

int last_errno() {
  switch (GetLastError()) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND: return ENOENT;
    case ERROR_ACCESS_DENIED: return EACCES;
    case ERROR_SHARING_VIOLATION:
    case ERROR_USER_MAPPED_FILE: return EBUSY;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL: return ENOSPC;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_COMMITMENT_LIMIT: return ENOMEM;
    case ERROR_FILENAME_EXCED_RANGE: return ENAMETOOLONG;
    case ERROR_CRC: return EIO;
    default: return EINVAL;
  }
}

/// Null if it cannot be opened. Others may go on writing to it, as to a timing cache.
Handle open_existing(const std::string& path, DWORD access) {
  HANDLE file = CreateFileW(native_path(path).c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                            nullptr, OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, nullptr);
  return {file != INVALID_HANDLE_VALUE ? file : nullptr, &CloseHandle};
}

std::string unique_name() {
  static std::atomic<int> serial;
  return strf("kiln-{}-{}-{:x}.part", GetCurrentProcessId(), serial++, std::random_device()());
}

}  // namespace

Blob map_file(const std::string& path) {
  if (path.empty()) fail("the file name is empty");
  if (is_folder(path)) fail_no_file(path, true);
  const Handle file = open_existing(path, GENERIC_READ);
  if (!file) fail_file(path, "open", last_errno());
  if (GetFileType(file.get()) != FILE_TYPE_DISK) fail_no_file(path, false);
  LARGE_INTEGER size{};
  if (GetFileSizeEx(file.get(), &size) == 0) fail_file(path, "read", last_errno());
  if (size.QuadPart == 0) return {};
  const Handle mapping(CreateFileMappingW(file.get(), nullptr, PAGE_READONLY, 0, 0, nullptr), &CloseHandle);
  const void* start = mapping ? MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, 0) : nullptr;
  if (start == nullptr) fail_file(path, "read", last_errno());
  return {{static_cast<const std::byte*>(start), Unmap{}}, static_cast<size_t>(size.QuadPart)};
}

void release_pages(const Blob& bytes) {
  constexpr size_t page = 4096;
  if (bytes.size < page || std::get_deleter<Unmap>(bytes.data) == nullptr) return;
  // Unlocking pages that are not locked takes them out of the working set.
  VirtualUnlock(const_cast<std::byte*>(bytes.data.get()), bytes.size);
}

FileWriter::FileWriter(std::string path) : path_(std::move(path)), target_(path_) {
  if (path_.empty()) fail("the file name is empty");
  if (is_folder(path_)) fail_file(path_, "write", EISDIR);
  const Handle former = open_existing(path_, 0);
  if (!former || GetFileType(former.get()) == FILE_TYPE_DISK) temporary_ = folder_prefix(target_) + unique_name();
  file_ = open_file(temporary_.empty() ? path_ : temporary_, "wb");
  if (file_ == nullptr) fail_file(path_, "write", errno);
}

FileWriter::~FileWriter() {
  if (file_ != nullptr) std::fclose(file_);
  if (!temporary_.empty()) DeleteFileW(native_path(temporary_).c_str());
}

void FileWriter::commit() {
  if (std::fclose(std::exchange(file_, nullptr)) != 0) fail_file(path_, "write", errno);
  if (!temporary_.empty() &&
      MoveFileExW(native_path(temporary_).c_str(), native_path(target_).c_str(), MOVEFILE_REPLACE_EXISTING) == 0) {
    fail_file(path_, "write", last_errno());
  }
  temporary_.clear();
}

std::FILE* open_file(const std::string& path, const char* mode) {
  return _wfopen(native_path(path).c_str(), native_path(mode).c_str());
}

std::FILE* open_temporary_file() {
  // tmpfile would write to the drive's root, where users may not.
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(error);
  return error ? nullptr : open_file(path_text(folder / unique_name()), "w+bD");
}

std::string cache_folder() {
  const std::string local = environment("LOCALAPPDATA");
  return local.empty() ? "" : local + "\\kiln";
}

}  // namespace kiln
