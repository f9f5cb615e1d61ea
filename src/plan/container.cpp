#define XXH_INLINE_ALL
#include "plan/container.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/error.h"
#include "core/files.h"
#include "plan/plan.h"

namespace kiln {
namespace {

constexpr std::array<char, 8> magic{'K', 'I', 'L', 'N', 'P', 'L', 'A', 'N'};
constexpr uint64_t newest_format = 1;
constexpr uint64_t alignment = 64;

/// The same in every format, so that any release can tell a newer plan from a damaged one.
struct Header {
  std::array<char, 8> signature = magic;
  uint64_t format = newest_format;
  uint64_t metadata_size = 0;  ///< With its padding.
  uint64_t data_size = 0;
  uint64_t metadata_checksum = 0;
  std::array<uint64_t, 2> reserved{};
  uint64_t checksum = 0;

  uint64_t own_checksum() const { return XXH3_64bits(this, offsetof(Header, checksum)); }
};
static_assert(sizeof(Header) == alignment && std::endian::native == std::endian::little);

class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(&state_); }
  void add(std::string_view bytes) { XXH3_64bits_update(&state_, bytes.data(), bytes.size()); }
  uint64_t value() const { return XXH3_64bits_digest(&state_); }

 private:
  XXH3_state_t state_{};
};

std::string_view padding_after(uint64_t size) {
  static constexpr std::array<char, alignment> zeros{};
  return {zeros.data(), -size % alignment};
}

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

/// Keeps only one piece of a mapped file in memory at a time.
void stream(const Blob& bytes, const std::function<void(std::string_view)>& take) {
  constexpr size_t piece_size = size_t{4} << 20;
  for (size_t at = 0; at < bytes.size; at += piece_size) {
    const Blob piece = bytes.slice(at, std::min(piece_size, bytes.size - at));
    take(piece.view());
    release_pages(piece);
  }
}

}  // namespace

void fail_damaged(std::string_view what) { fail("the plan is damaged: {}; copy it or build it again", what); }

void fail_newer(std::string_view what) {
  fail("the plan comes from a newer Kiln: {}; update Kiln, or build the plan again with this one", what);
}

bool looks_like_plan(std::string_view bytes) { return bytes.starts_with(bytes_of(magic)); }

uint64_t Sections::place(const Blob& bytes) {
  const auto [entry, fresh] = offsets_.try_emplace(bytes.view(), size_);
  if (fresh) {
    blobs_.push_back(bytes);
    size_ += bytes.size + padding_after(bytes.size).size();
  }
  return entry->second;
}

void Sections::write_file(std::string_view metadata, const std::function<void(std::string_view)>& write) const {
  const std::string_view padding = padding_after(metadata.size());
  Checksum of_metadata;
  of_metadata.add(metadata);
  of_metadata.add(padding);
  Header header{
      .metadata_size = metadata.size() + padding.size(), .data_size = size_, .metadata_checksum = of_metadata.value()};
  header.checksum = header.own_checksum();
  write(bytes_of(header));
  write(metadata);
  write(padding);

  // The data's checksum comes last, so that the weights are read only once.
  Checksum checksum;
  const auto write_data = [&](std::string_view bytes) {
    checksum.add(bytes);
    write(bytes);
  };
  for (const Blob& blob : blobs_) {
    stream(blob, write_data);
    write_data(padding_after(blob.size));
  }
  write(bytes_of(checksum.value()));
}

PlanParts open_container(const Blob& file) {
  if (file.view().starts_with("ftrt") || file.view().starts_with("ptrt")) {
    fail("it is a TensorRT engine, which only TensorRT can run; build a plan from the source model with `kiln build`");
  }
  if (!looks_like_plan(file.view())) {
    fail("{}; make a plan with `kiln build MODEL -o PLAN`", file.size == 0 ? "it is empty" : "it is not a Kiln plan");
  }
  Header header;
  if (file.size < sizeof(header)) fail_damaged(strf("it is cut short after {} bytes", file.size));
  std::memcpy(&header, file.data.get(), sizeof(header));
  constexpr uint64_t beyond_any_file = uint64_t{1} << 62;
  if (header.checksum != header.own_checksum() || header.format == 0 ||
      std::max(header.metadata_size, header.data_size) >= beyond_any_file) {
    fail_damaged("its header has changed");
  }
  if (header.format > newest_format) {
    fail_newer(strf("its format is {}, and this release reads up to {}", header.format, newest_format));
  }
  const uint64_t data_start = sizeof(header) + header.metadata_size;
  const uint64_t data_end = data_start + header.data_size;
  const uint64_t size = data_end + sizeof(uint64_t);
  if (file.size < size) fail_damaged(strf("it is cut short after {} of {} bytes", file.size, size));
  if (file.size > size) fail_damaged(strf("it has {} bytes instead of {}", file.size, size));

  // FlatBuffers needs aligned metadata, and a plan in the caller's memory may lie anywhere.
  PlanParts parts{Blob::copy_of(file.view().substr(sizeof(header), header.metadata_size)),
                  file.slice(data_start, header.data_size)};
  if (XXH3_64bits(parts.metadata.data.get(), parts.metadata.size) != header.metadata_checksum) {
    fail_damaged("its description of the network has changed");
  }
  Checksum checksum;
  stream(parts.data, [&](std::string_view bytes) { checksum.add(bytes); });
  if (file.view().substr(data_end) != bytes_of(checksum.value())) fail_damaged("its weights or code have changed");
  return parts;
}

}  // namespace kiln
