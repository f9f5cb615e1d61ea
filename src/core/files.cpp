// What is the same on every system. The rest is in posix/ and windows/.
#include "core/files.h"

#include <cerrno>
#include <system_error>

#include "core/error.h"
#include "core/file_errors.h"

namespace kiln {
namespace {

bool is_out_of_room(int code) {
#ifdef EDQUOT
  if (code == EDQUOT) return true;
#endif
  return code == ENOSPC || code == EFBIG;
}

std::string_view remedy_for(int code) {
  if (is_out_of_room(code)) return "free some room, or write to another disk";
  switch (code) {
    case ENOMEM: return "free some memory";
    case EACCES:
    case EPERM:
    case EROFS: return "check the permissions of the file and its folder";
    case EBUSY: return "close the program that has it open";
    case EIO: return "check the disk";
    default: return "check the path";
  }
}

}  // namespace

void fail_file(const std::string& path, std::string_view action, int code) {
  const bool machine = is_out_of_room(code) || code == EIO || code == ENOMEM;
  throw Failure(machine ? Fault::machine : Fault::input, strf("{}: cannot {} it: {}; {}", path, action,
                                                              std::generic_category().message(code), remedy_for(code)));
}

void fail_no_file(const std::string& path, bool is_folder) {
  if (is_folder) fail("{}: is a folder, not a file; name the file inside it", path);
  fail("{}: is a stream, not a file; save it to a file first", path);
}

void FileWriter::write(std::string_view bytes) {
  if (bytes.empty()) return;
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fail_file(path_, "write", errno);
}

}  // namespace kiln
