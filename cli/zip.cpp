#define ZLIB_CONST
#include "zip.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "core/error.h"
#include "core/files.h"

namespace kiln::cli {
namespace {

constexpr std::string_view member_mark = "PK\3\4", entry_mark = "PK\1\2", end_mark = "PK\5\6";
constexpr std::string_view wide_end_mark = "PK\6\6", wide_locator_mark = "PK\6\7";
constexpr uint16_t stored = 0, deflated = 8, wide_sizes_tag = 1;
constexpr uint16_t zip64_version = 45, utf8_names = 1 << 11, first_day_of_1980 = 0x21;
constexpr uint32_t see_wide_field = UINT32_MAX;

void expect_sound(bool sound) {
  if (!sound) fail("is damaged or cut short; write it again with numpy.savez");
}

std::string_view part_of(std::string_view bytes, uint64_t offset, uint64_t size) {
  expect_sound(offset <= bytes.size() && size <= bytes.size() - offset);
  return bytes.substr(offset, size);
}

/// Little-endian, as the host is.
uint64_t number_at(std::string_view bytes, uint64_t offset, size_t size) {
  uint64_t value = 0;
  std::memcpy(&value, part_of(bytes, offset, size).data(), size);
  return value;
}

template <class... Numbers>
std::string packed(Numbers... numbers) {
  return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
}

uint32_t checksum_of(std::string_view bytes, uint32_t before = 0) {
  return bytes.empty() ? before : crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

/// Leaves no more of a mapped file in memory than one piece.
uint32_t checksum_in_pieces(const Blob& content) {
  constexpr size_t piece = 1 << 18;
  uint32_t checksum = 0;
  for (size_t at = 0; at < content.size; at += piece) {
    const size_t size = std::min(piece, content.size - at);
    checksum = checksum_of(content.view().substr(at, size), checksum);
    const size_t behind = std::min(at, piece);  // A fault maps its neighbours too.
    release_pages(content.slice(at - behind, behind + size));
  }
  return checksum;
}

std::string_view directory_of(std::string_view archive) {
  const size_t end = archive.rfind(end_mark, archive.size() - std::min<size_t>(archive.size(), 22));
  expect_sound(end != std::string_view::npos);
  if (end < 20 || part_of(archive, end - 20, 4) != wide_locator_mark) {
    return part_of(archive, number_at(archive, end + 16, 4), number_at(archive, end + 12, 4));
  }
  const std::string_view wide_end = part_of(archive, number_at(archive, end - 12, 8), 56);
  return part_of(archive, number_at(wide_end, 48, 8), number_at(wide_end, 40, 8));
}

Blob inflated(std::string_view bytes, uint64_t size) {
  constexpr uint64_t best_deflation = 1032;
  expect_sound(size / best_deflation <= bytes.size());
  const std::shared_ptr<std::byte> result = allocate_host(size);
  const auto* from = reinterpret_cast<const Bytef*>(bytes.data());
  auto* to = reinterpret_cast<Bytef*>(result.get());
  z_stream stream{.next_in = from, .next_out = to};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  int status = Z_OK;
  while (status == Z_OK) {  // zlib takes at most 4 GiB at a time, and on Windows its totals wrap there.
    stream.avail_in = std::min<uint64_t>(from + bytes.size() - stream.next_in, UINT32_MAX);
    stream.avail_out = std::min<uint64_t>(to + size - stream.next_out, UINT32_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  expect_sound(status == Z_STREAM_END && stream.next_out == to + size);
  return {result, size};
}

Blob content_of(const Blob& archive, std::string_view entry, std::string_view extras) {
  while (extras.size() >= 4 && number_at(extras, 0, 2) != wide_sizes_tag) {
    extras.remove_prefix(part_of(extras, 0, 4 + number_at(extras, 2, 2)).size());
  }
  uint64_t wide_fields = 0;
  const auto field = [&](size_t offset) {
    const uint64_t value = number_at(entry, offset, 4);
    return value == see_wide_field ? number_at(extras, 4 + 8 * wide_fields++, 8) : value;
  };
  const uint64_t size = field(24), stored_size = field(20), offset = field(42);
  const std::string_view header = part_of(archive.view(), offset, 30);
  const uint64_t start = offset + header.size() + number_at(header, 26, 2) + number_at(header, 28, 2);
  const std::string_view bytes = part_of(archive.view(), start, stored_size);
  const uint64_t method = number_at(entry, 10, 2);
  if (method != stored && method != deflated)
    fail("is compressed in a way that NumPy never uses; write it with numpy.savez");
  Blob content = method == stored ? archive.slice(start, bytes.size()) : inflated(bytes, size);
  expect_sound(checksum_in_pieces(content) == number_at(entry, 16, 4));
  return content;
}

}  // namespace

std::vector<ZipMember> read_zip(const Blob& archive) {
  std::vector<ZipMember> members;
  for (std::string_view rest = directory_of(archive.view()); !rest.empty();) {
    expect_sound(rest.starts_with(entry_mark));
    const std::string_view name = part_of(rest, 46, number_at(rest, 28, 2));
    const std::string_view extras = part_of(rest, 46 + name.size(), number_at(rest, 30, 2));
    const std::string_view entry = part_of(rest, 0, 46 + name.size() + extras.size() + number_at(rest, 32, 2));
    members.push_back({std::string(name), content_of(archive, entry, extras)});
    rest.remove_prefix(entry.size());
  }
  return members;
}

void ZipWriter::add(const std::string& name, const std::vector<std::string_view>& pieces) {
  if (name.size() > UINT16_MAX) fail("the name \"{:.40}...\" is too long for an archive; rename that output", name);
  uint64_t size = 0;
  uint32_t checksum = 0;
  for (const std::string_view piece : pieces) {
    size += piece.size();
    checksum = checksum_of(piece, checksum);
  }
  const std::string common = packed(zip64_version, utf8_names, stored, uint16_t{0}, first_day_of_1980, checksum,
                                    see_wide_field, see_wide_field, static_cast<uint16_t>(name.size()));
  const std::string header = std::string(member_mark) + common + packed(uint16_t{20}) + name +
                             packed(wide_sizes_tag, uint16_t{16}, size, size);
  // No comment, disk number or attributes.
  directory_ += std::string(entry_mark) + packed(zip64_version) + common + packed(uint16_t{28}) + std::string(10, 0) +
                packed(see_wide_field) + name + packed(wide_sizes_tag, uint16_t{24}, size, size, offset_);
  file_.write(header);
  for (const std::string_view piece : pieces) file_.write(piece);
  offset_ += header.size() + size;
  ++members_;
}

void ZipWriter::commit() {
  const uint64_t size = directory_.size();
  file_.write(directory_);
  file_.write(std::string(wide_end_mark) +
              packed(uint64_t{44}, zip64_version, zip64_version, uint64_t{0}, members_, members_, size, offset_));
  file_.write(std::string(wide_locator_mark) + packed(uint32_t{0}, offset_ + size, uint32_t{1}));
  file_.write(std::string(end_mark) + packed(uint32_t{0}, see_wide_field, see_wide_field, see_wide_field, uint16_t{0}));
  file_.commit();
}

}  // namespace kiln::cli
