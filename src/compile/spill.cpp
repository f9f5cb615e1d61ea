#include "compile/spill.h"

#include "core/error.h"
#include "core/files.h"

namespace kiln {

Spill::Spill(const std::byte* data, size_t bytes) : file_(open_temporary_file(), &std::fclose) {
  if (file_ == nullptr || std::fwrite(data, 1, bytes, file_.get()) != bytes || std::fflush(file_.get()) != 0) {
    fail_machine("a temporary file of {} cannot be written; make room in the system's folder for those",
                 describe_bytes(bytes));
  }
}

void Spill::read(std::byte* to, size_t offset, size_t bytes) const {
  if (fseeko(file_.get(), static_cast<off_t>(offset), SEEK_SET) != 0 ||
      std::fread(to, 1, bytes, file_.get()) != bytes) {
    fail_machine("a temporary file cannot be read back; check the disk");
  }
}

}  // namespace kiln
