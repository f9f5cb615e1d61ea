#include "runtime/weights.h"

#include <cstring>

#include "core/files.h"
#include "runtime/arguments.h"

namespace kiln::runtime {

Strided WeightStore::host(const View& view) const {
  const Buffer& buffer = buffers_.at(view.buffer);
  ensure(buffer.role == Buffer::Role::constant, "a kernel tried to pack what is no constant");
  View stored = view;
  stored.dtype = buffer.constant.dtype();
  for (Dim& size : stored.shape) {
    if (!size.is_constant()) size = 1;  // Only a broadcast axis can be open.
  }
  return resolve(stored, static_cast<std::byte*>(buffer.constant.strided().data), {});
}

const std::byte* WeightStore::packed(const View& view, const std::string& format, size_t bytes,
                                     const std::function<void(std::byte*)>& fill) {
  const std::string key = strf("{} {} {}{}{} {} {}", view.buffer, view.offset.text(), name_of(view.dtype),
                               describe(view.shape), describe(view.strides), bytes, format);
  return upload(key, view.buffer, bytes, [&](std::byte* to) {
    std::memset(to, 0, bytes);
    fill(to);
  });
}

std::byte* WeightStore::plain(int buffer) {
  const Strided from = buffers_.at(buffer).constant.strided();
  const DType dtype = buffers_[buffer].dtype;
  return upload(std::to_string(buffer), buffer, byte_count(dtype, from.shape),
                [&](std::byte* to) { copy_elements(from, {to, dtype, from.shape, from.strides}); });
}

std::byte* WeightStore::upload(const std::string& key, int buffer, size_t bytes,
                               const std::function<void(std::byte*)>& fill) {
  if (const auto found = memories_.find(key); found != memories_.end()) {
    requests_.push_back({found->second.get(), bytes});
    return found->second.get();
  }
  Memory memory = device_.allocate(std::max<size_t>(bytes, 1));
  if (device_.is_host()) {
    fill(memory.get());
  } else if (bytes > 0) {
    const std::shared_ptr<std::byte> staging = allocate_host(bytes);
    fill(staging.get());
    queue_.copy(memory.get(), staging.get(), bytes);
    queue_.wait();  // The kernel that asked may use it at once, on any queue.
  }
  release_pages(buffers_.at(buffer).constant.bytes());
  bytes_ += bytes;
  requests_.push_back({memory.get(), bytes});
  return (memories_[key] = std::move(memory)).get();
}

}  // namespace kiln::runtime
