#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <memory>
#include <new>

#include "api/steps.h"
#include "core/files.h"
#include "numpy.h"

namespace kiln::cli {
namespace {

constexpr size_t zip_piece = size_t{1} << 30;  // minizip counts in ints.

[[noreturn]] void fail_archive() { fail("is damaged or cut short; write it again with numpy.savez"); }

std::pair<std::string, Tensor> read_member(unzFile archive, size_t archive_bytes) {
  unz_file_info64 info{};
  std::string name(UINT16_MAX, 0);
  if (unzGetCurrentFileInfo64(archive, &info, name.data(), name.size(), nullptr, 0, nullptr, 0) != UNZ_OK) {
    fail_archive();
  }
  name.resize(info.size_filename);
  if (name.ends_with(".npy")) name.resize(name.size() - 4);
  constexpr size_t best_deflation = 1032;
  const size_t size = info.uncompressed_size;
  if (size / best_deflation > archive_bytes || unzOpenCurrentFile(archive) != UNZ_OK) fail_archive();
  const std::shared_ptr<std::byte> bytes = allocate_host(size);
  for (size_t done = 0; done < size;) {
    const int got = unzReadCurrentFile(archive, bytes.get() + done, std::min(size - done, zip_piece));
    if (got <= 0) fail_archive();
    done += got;
  }
  if (unzCloseCurrentFile(archive) != UNZ_OK) fail_archive();  // Compares the checksum.
  return {name, api::at_place(strf("\"{}\"", name), [&] { return read_npy({bytes, size}); })};
}

/// minizip goes back to fill in sizes, which a pipe does not allow, so the archive is put together in memory.
struct MemoryFile {
  std::string bytes;
  size_t position = 0;

  static MemoryFile& at(void* address) { return *static_cast<MemoryFile*>(address); }

  zlib_filefunc64_def functions() {
    zlib_filefunc64_def table{};
    table.opaque = this;
    table.zopen64_file = [](void* self, const void*, int) { return self; };
    table.zwrite_file = [](void* self, void*, const void* data, uLong size) {
      MemoryFile& file = at(self);
      file.bytes.replace(file.position, size, static_cast<const char*>(data), size);
      file.position += size;
      return size;
    };
    table.ztell64_file = [](void* self, void*) -> ZPOS64_T { return at(self).position; };
    table.zseek64_file = [](void* self, void*, ZPOS64_T offset, int origin) {
      MemoryFile& file = at(self);
      if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += file.position;
      file.position = origin == ZLIB_FILEFUNC_SEEK_END ? file.bytes.size() + offset : offset;
      return 0L;
    };
    table.zclose_file = table.zerror_file = [](void*, void*) { return 0; };
    return table;
  }
};

void check_zip(int status) {
  if (status != ZIP_OK) fail_machine("cannot put the archive together (minizip's error {})", status);
}

void write_member(zipFile archive, const std::string& name, const Tensor& tensor) {
  constexpr uLong utf8_names = 1 << 11;
  zip_fileinfo info{};
  info.tmz_date = {.tm_mday = 1, .tm_year = 1980};  // Equal outputs give equal files.
  const std::string header = npy_header(tensor);
  const bool large = header.size() + tensor.bytes().size >= UINT32_MAX;
  check_zip(zipOpenNewFileInZip4_64(archive, (name + ".npy").c_str(), &info, nullptr, 0, nullptr, 0, nullptr, 0, 0, 0,
                                    0, 0, 0, nullptr, 0, 0, utf8_names, large ? 1 : 0));
  for (const std::string_view part : {std::string_view(header), tensor.bytes().view()}) {
    for (size_t done = 0; done < part.size(); done += zip_piece) {
      check_zip(zipWriteInFileInZip(archive, part.data() + done, std::min(part.size() - done, zip_piece)));
    }
  }
  check_zip(zipCloseFileInZip(archive));
}

}  // namespace

NamedTensors read_npz(const std::string& path) {
  const Blob file = map_file(path);
  return api::at_place(path, [&] {
    NamedTensors tensors;
    if (file.view().starts_with("PK\5\6")) return tensors;  // No members, which minizip takes for damage.
    if (looks_like_npy(file.view())) fail("is one array, not an .npz; give it as --input NAME=FILE");
    if (!file.view().starts_with("PK")) fail("is not an .npz; write it with numpy.savez, keyed by input name");
    const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen64(path.c_str()), unzClose);
    if (!archive) fail_archive();
    int status = unzGoToFirstFile(archive.get());
    for (; status == UNZ_OK; status = unzGoToNextFile(archive.get())) {
      tensors.push_back(read_member(archive.get(), file.size));
    }
    if (status != UNZ_END_OF_LIST_OF_FILE) fail_archive();
    return tensors;
  });
}

void write_npz(const std::string& path, const NamedTensors& tensors) {
  NamedTensors members;
  size_t room = 1024;
  for (const auto& [name, tensor] : tensors) {
    members.emplace_back(name, tensor.dtype() == DType::bf16 ? tensor.converted(DType::f32) : tensor);
    room += members.back().second.bytes().size + 2 * name.size() + 1024;
  }
  MemoryFile memory;
  memory.bytes.reserve(room);  // So that nothing is thrown through minizip.
  zlib_filefunc64_def functions = memory.functions();
  zipFile archive = zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions);
  if (archive == nullptr) throw std::bad_alloc();
  for (const auto& [name, tensor] : members) write_member(archive, name, tensor);
  check_zip(zipClose(archive, nullptr));

  FileWriter file(path);
  file.write(memory.bytes);
  file.commit();
}

}  // namespace kiln::cli
