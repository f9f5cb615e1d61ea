#include "import/tensorflow/checkpoint.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "core/files.h"
#include "core/paths.h"
#include "import/protobuf.h"
#include "import/tensorflow/tensors.h"
#include "import/tensorflow/text_form.h"

namespace kiln::tensorflow {
namespace {

constexpr size_t footer_bytes = 48;
constexpr std::string_view table_mark = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";

[[noreturn]] void fail_checkpoint(std::string_view how) {
  fail("{}, so the checkpoint is damaged or cut short; copy or download it again", how);
}

template <class Word>
Word word_at(const char* bytes) {
  Word word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

/// CRC-32C, eight bytes at a time, and then masked as TensorFlow stores it.
uint32_t masked_checksum(std::string_view bytes) {
  static const auto tables = [] {
    std::array<std::array<uint32_t, 256>, 8> all{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t rest = byte;
      for (auto& table : all) {
        for (int bit = 0; bit < 8; ++bit) rest = (rest >> 1) ^ ((rest & 1) * 0x82f63b78);
        table[byte] = rest;
      }
    }
    return all;
  }();
  uint32_t sum = UINT32_MAX;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    const uint64_t word = word_at<uint64_t>(bytes.data()) ^ sum;
    sum = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) sum ^= tables[7 - i][(word >> (8 * i)) & 255];
  }
  for (const char byte : bytes) sum = (sum >> 8) ^ tables[0][(sum ^ static_cast<uint8_t>(byte)) & 255];
  return std::rotr(~sum, 15) + 0xa282ead8;
}

bool has_checksum(std::string_view bytes, uint32_t expected) {
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
  expected = masked_checksum(bytes);  // Else a fuzzer would never get past it.
#endif
  return masked_checksum(bytes) == expected;
}

uint64_t take_varint(std::string_view& bytes) {
  const char* next = bytes.data();
  const uint64_t value = protozero::decode_varint(&next, next + bytes.size());
  bytes.remove_prefix(next - bytes.data());
  return value;
}

std::string_view take_bytes(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size()) fail_checkpoint("an entry of its index reaches beyond the end");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

/// The entries of the block that `handle` points to. A type and a checksum follow a block.
std::string_view block_at(std::string_view table, std::string_view handle) {
  take_bytes(table, take_varint(handle));
  const std::string_view block = take_bytes(table, take_varint(handle));
  const std::string_view trailer = take_bytes(table, 5);
  if (block.size() < 4 || !has_checksum({block.data(), block.size() + 1}, word_at<uint32_t>(&trailer[1]))) {
    fail_checkpoint("its index does not match its checksum");
  }
  if (trailer[0] != 0)
    fail("it is compressed; restore it in TensorFlow and save it again with tf.compat.v1.train.Saver");
  // The places where a search can start come last, and then their number.
  const uint64_t tail = 4 * (uint64_t{word_at<uint32_t>(&block[block.size() - 4])} + 1);
  return block.substr(0, block.size() - std::min<uint64_t>(tail, block.size()));
}

/// Each key is stored as what it adds to a start of the one before.
void for_each_entry(std::string_view block, const std::function<void(const std::string&, std::string_view)>& visit) {
  constexpr size_t longest_key = 4096;
  for (std::string key; !block.empty();) {
    const uint64_t shared = take_varint(block);
    const uint64_t added = take_varint(block);
    const uint64_t length = take_varint(block);
    if (shared > std::min(key.size(), longest_key)) fail_checkpoint("a name in its index is broken");
    key.resize(shared);
    key += take_bytes(block, added);
    visit(key, take_bytes(block, length));
  }
}

/// A table in LevelDB's format.
std::map<std::string, std::string_view> read_table(std::string_view table) {
  if (!is_checkpoint_table(table)) fail_checkpoint("its index does not end as it should");
  std::string_view footer = table.substr(table.size() - footer_bytes);
  take_varint(footer), take_varint(footer);
  std::map<std::string, std::string_view> entries;
  for_each_entry(block_at(table, footer), [&](const std::string& /*last_key*/, std::string_view handle) {
    const size_t before = entries.size();
    for_each_entry(block_at(table, handle),
                   [&](const std::string& key, std::string_view value) { entries[key] = value; });
    if (entries.size() == before) fail_checkpoint("its index repeats itself");
  });
  return entries;
}

/// Along each axis; a length of -1 is the whole axis.
struct Extent {
  int64_t start = 0, length = -1;
};
using Region = std::vector<Extent>;

Region read_region(std::string_view bytes) {
  Region region;
  for (protobuf::Fields axis(bytes); axis.next();) {
    Extent& extent = region.emplace_back();
    for (protobuf::Fields field(axis.bytes()); field.next();) {
      (field.number() == 1 ? extent.start : extent.length) = field.integer();
    }
  }
  return region;
}

/// Big-endian, after as many one bits as it has bytes.
std::string ordered_code(int64_t number) {
  if (number < 0) return "\x7f";
  const int length = std::min(static_cast<int>(std::bit_width(static_cast<uint64_t>(number))) / 7 + 1, 8);
  std::string code;
  for (int i = length; i-- > 0;) code += static_cast<char>(number >> (8 * i));
  code[0] = static_cast<char>(code[0] | (0xff00 >> length));
  return code;
}

std::string key_of_part(const std::string& name, const Region& region) {
  using namespace std::string_literals;
  std::string key = "\0"s + name + "\0\1"s;
  key += region.empty() ? "\0"s : "\1"s + static_cast<char>(region.size());
  for (const Extent& extent : region) key += ordered_code(extent.start) + ordered_code(extent.length);
  return key;
}

}  // namespace

struct Checkpoint::Entry {
  int64_t type = 0;
  Ints shape;
  std::vector<Region> parts;
  int64_t shard = 0;
  uint64_t offset = 0, size = 0;
  uint32_t checksum = 0;
};

bool is_checkpoint_table(std::string_view bytes) { return bytes.size() >= footer_bytes && bytes.ends_with(table_mark); }

std::string checkpoint_prefix(const std::string& path) {
  for (const std::string& prefix : {path, path + "/variables/variables", path + "/variables"}) {
    if (!is_plain_file(path) && is_plain_file(prefix + ".index")) return prefix;
  }
  std::string file = is_plain_file(path) ? path : path + "/checkpoint";
  if (!is_plain_file(file)) return "";
  const size_t dot = file.rfind('.');
  const std::string_view ending = dot == std::string::npos ? "" : std::string_view(file).substr(dot);
  if (ending == ".index" || ending.starts_with(".data-")) return file.substr(0, dot);
  if (ending == ".meta") return checkpoint_prefix(file.substr(0, dot));
  const Blob bytes = map_file(file);
  if (is_checkpoint_table(bytes.view())) return file;
  // It lists a path on the machine that trained the model, but the files lie beside it.
  const std::optional<std::string> latest = latest_checkpoint(bytes.view());
  if (!latest) return "";
  const std::string beside = folder_prefix(file) + latest->substr(latest->find_last_of("/\\") + 1);
  return is_plain_file(beside + ".index") || is_plain_file(beside) ? beside : "";
}

Checkpoint::Checkpoint(std::string prefix, Opener open) : prefix_(std::move(prefix)), open_(std::move(open)) {
  bundled_ = is_plain_file(prefix_ + ".index") || !is_plain_file(prefix_);
  const std::string path = bundled_ ? prefix_ + ".index" : prefix_;
  table_ = open_(path);
  try {
    protobuf::decoded("TensorFlow checkpoint", [&] {
      entries_ = read_table(table_.view());
      const std::string_view header = entries_[""];
      entries_.erase("");
      for (protobuf::Fields field(bundled_ ? header : protobuf::text_field(header, 1)); field.next();) {
        if (bundled_ && field.number() == 1) shard_count_ = field.integer();
        if (bundled_ && field.number() == 2 && field.integer() != 0)
          fail("it is big-endian; save it on another machine");
        if (bundled_ || field.number() != 1) continue;
        const std::string_view description = field.bytes();
        entries_[std::string(protobuf::text_field(description, 1))] = description;
      }
    });
  } catch (const Failure& failure) {
    throw failure.within(path);
  }
}

std::vector<std::string> Checkpoint::keys() const {
  std::vector<std::string> names;
  for (const auto& entry : entries_) {
    if (!entry.first.starts_with('\0')) names.push_back(entry.first);
  }
  return names;
}

Checkpoint::Entry Checkpoint::read_entry(std::string_view bytes, bool bundled) {
  Entry entry;
  for (protobuf::Fields field(bytes); field.next();) {
    const uint32_t number = field.number();
    if (number == 2) entry.shape = read_shape(field.bytes()).value_or(Ints{-1});
    if (number == (bundled ? 1 : 3)) entry.type = field.integer();
    if (number == (bundled ? 7 : 4)) entry.parts.push_back(read_region(field.bytes()));
    if (bundled && number == 3) entry.shard = field.integer();
    if (bundled && number == 4) entry.offset = field.integer();
    if (bundled && number == 5) entry.size = field.integer();
    if (bundled && number == 6) entry.checksum = field.fixed32();
  }
  return entry;
}

Tensor Checkpoint::bundled_part(const Entry& entry) {
  const std::string path = strf("{}.data-{:05}-of-{:05}", prefix_, entry.shard, shard_count_);
  if (!shards_.contains(entry.shard)) {
    if (!is_plain_file(path)) fail("its data is in {}, which is missing; copy all the checkpoint's files", path);
    shards_[entry.shard] = open_(path);
  }
  const Blob& shard = shards_.at(entry.shard);
  if (entry.offset > shard.size || entry.size > shard.size - entry.offset)
    fail_checkpoint(strf("{} is too short", path));
  const Blob bytes = shard.slice(entry.offset, entry.size);
  const Tensor part = tensor_of_bytes(dtype_of(entry.type), entry.shape, bytes);
  if (!has_checksum(bytes.view(), entry.checksum))
    fail_checkpoint(strf("its data in {} does not match its checksum", path));
  return part;
}

Tensor Checkpoint::listed_part(const Entry& whole, const Ints& shape, std::string_view bytes) const {
  TensorProto proto = read_tensor(protobuf::text_field(protobuf::text_field(bytes, 2), 3));
  proto.type = whole.type;
  return tensor_of_bytes(dtype_of(whole.type), shape, listed_elements(proto, table_).bytes());
}

Tensor Checkpoint::assembled(const std::string& key) {
  const Entry entry = read_entry(entries_.at(key), bundled_);
  if (bundled_ && entry.parts.empty()) return bundled_part(entry);
  const int64_t total = element_count(entry.shape);
  const Ints strides = dense_strides(entry.shape);
  std::vector<std::pair<int64_t, Tensor>> parts;
  int64_t count = 0;
  for (const Region& region : entry.parts) {
    const auto found = entries_.find(key_of_part(key, region));
    if (found == entries_.end() || region.size() != entry.shape.size()) fail_checkpoint("a part of it is missing");
    Ints shape = entry.shape;
    int64_t offset = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const auto [start, length] = region[axis];
      if (length >= 0) shape[axis] = length;
      if (start < 0 || start > entry.shape[axis] - shape[axis]) fail_checkpoint("a part of it lies outside");
      offset += start * strides[axis];
    }
    const Tensor part =
        bundled_ ? bundled_part(read_entry(found->second, true)) : listed_part(entry, shape, found->second);
    parts.emplace_back(offset, tensor_of_bytes(dtype_of(entry.type), shape, part.bytes()));
    count += part.count();
  }
  if (count != total) fail_checkpoint("its parts do not add up");
  if (parts.size() == 1) return parts[0].second;
  Tensor whole(dtype_of(entry.type), entry.shape);
  for (const auto& [offset, part] : parts) {
    void* place = static_cast<char*>(whole.strided().data) + offset * size_of(whole.dtype());
    copy_elements(part.aligned().strided(), {place, whole.dtype(), part.shape(), strides});
  }
  return whole;
}

Tensor Checkpoint::load(const std::string& key) {
  try {
    return protobuf::decoded("TensorFlow checkpoint", [&] { return assembled(key); });
  } catch (const Failure& failure) {
    throw failure.within(strf("{}: \"{}\"", prefix_, key));
  }
}

}  // namespace kiln::tensorflow
