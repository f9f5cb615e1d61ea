#include "core/tensor.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "core/convert.h"
#include "core/error.h"

namespace kiln {
namespace {

constexpr std::align_val_t host_alignment{64};

void convert_one(DType from_type, const void* from, DType to_type, void* to) {
  line_converter(from_type, to_type)(static_cast<const std::byte*>(from), 0, static_cast<std::byte*>(to), 0, 1);
}

}  // namespace

std::string Type::text() const { return strf("{}{}", name_of(dtype), describe(shape)); }

std::shared_ptr<std::byte> allocate_host(size_t bytes) {
  void* memory = ::operator new(std::max<size_t>(bytes, 1), host_alignment, std::nothrow);
  if (memory == nullptr) {
    fail_machine("out of memory: {} more is needed on the host; use a smaller batch or free some memory",
                 describe_bytes(bytes));
  }
  return {static_cast<std::byte*>(memory), [](std::byte* block) { ::operator delete(block, host_alignment); }};
}

Blob Blob::copy_of(std::string_view bytes) {
  const std::shared_ptr<std::byte> memory = allocate_host(bytes.size());
  std::ranges::copy(bytes, reinterpret_cast<char*>(memory.get()));
  return {memory, bytes.size()};
}

int64_t element_count(const Ints& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) fail("[{}] is no possible shape", join(shape, ", "));
  }
  return count;
}

size_t byte_count(DType dtype, const Ints& shape) {
  const int64_t count = element_count(shape);
  const auto each = static_cast<int64_t>(size_of(dtype));
  int64_t bytes = 0;
  if (__builtin_mul_overflow(count, each, &bytes)) fail("[{}, {}] is no possible shape", count, each);
  return static_cast<size_t>(bytes);
}

Ints dense_strides(const Ints& shape) { return evaluate(dense_strides(to_shape(shape))); }

void copy_elements(const Strided& from, const Strided& to) {
  ensure(from.shape == to.shape, "a copy between unequal shapes");
  if (element_count(from.shape) == 0) return;
  struct Loop {
    int64_t count, from_step, to_step;
  };
  const auto from_size = static_cast<int64_t>(size_of(from.dtype));
  const auto to_size = static_cast<int64_t>(size_of(to.dtype));
  std::vector<Loop> loops;  // Innermost first.
  for (size_t axis = from.shape.size(); axis-- > 0;) {
    const Loop loop{from.shape[axis], from.strides[axis] * from_size, to.strides[axis] * to_size};
    if (loop.count == 1) continue;
    if (!loops.empty() && loop.from_step == loops.back().from_step * loops.back().count &&
        loop.to_step == loops.back().to_step * loops.back().count) {
      loops.back().count *= loop.count;
    } else {
      loops.push_back(loop);
    }
  }
  if (loops.empty()) loops.push_back({1, from_size, to_size});

  const Loop line = loops[0];
  const bool plain = from.dtype == to.dtype && line.from_step == from_size && line.to_step == to_size;
  const LineConverter convert_run = line_converter(from.dtype, to.dtype);
  const auto* source = static_cast<const std::byte*>(from.data);
  auto* target = static_cast<std::byte*>(to.data);
  Ints index(loops.size(), 0);
  for (size_t level = 0; level < loops.size();) {
    if (plain) {
      std::memcpy(target, source, static_cast<size_t>(line.count * to_size));
    } else {
      convert_run(source, line.from_step, target, line.to_step, line.count);
    }
    for (level = 1; level < loops.size(); ++level) {
      const Loop& loop = loops[level];
      const int64_t move = index[level] + 1 < loop.count ? 1 : 1 - loop.count;
      index[level] += move;
      source += move * loop.from_step;
      target += move * loop.to_step;
      if (move == 1) break;
    }
  }
}

Tensor::Tensor(DType dtype, Ints shape) : dtype_(dtype), shape_(std::move(shape)) {
  const size_t size = byte_count(dtype_, shape_);
  static const std::shared_ptr<std::byte> nothing = allocate_host(0);
  bytes_ = {size == 0 ? nothing : allocate_host(size), size};
}

Tensor::Tensor(DType dtype, Ints shape, Blob bytes)
    : dtype_(dtype), shape_(std::move(shape)), bytes_(std::move(bytes)) {
  const size_t size = byte_count(dtype_, shape_);
  if (size != bytes_.size) fail("{} takes {} bytes, but {} are there", type().text(), size, bytes_.size);
}

Tensor Tensor::of_reals(DType dtype, Ints shape, const std::vector<double>& values) {
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double));
  return Tensor(DType::f64, std::move(shape), Blob::copy_of(bytes)).converted(dtype);
}

Tensor Tensor::of_integers(DType dtype, Ints shape, const Ints& values) {
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(int64_t));
  return Tensor(DType::i64, std::move(shape), Blob::copy_of(bytes)).converted(dtype);
}

Strided Tensor::strided() const {
  return {const_cast<std::byte*>(bytes_.data.get()), dtype_, shape_, dense_strides(shape_)};
}

void* Tensor::typed_data(size_t element_bytes) const {
  ensure(element_bytes == size_of(dtype_), "a tensor was read as another type");
  ensure(reinterpret_cast<uintptr_t>(bytes_.data.get()) % element_bytes == 0, "a tensor is not aligned");
  return const_cast<std::byte*>(bytes_.data.get());
}

double Tensor::real_at(int64_t index) const {
  double value = 0;
  convert_one(dtype_, bytes_.data.get() + index * size_of(dtype_), DType::f64, &value);
  return value;
}

int64_t Tensor::integer_at(int64_t index) const {
  int64_t value = 0;
  convert_one(dtype_, bytes_.data.get() + index * size_of(dtype_), DType::i64, &value);
  return value;
}

void Tensor::set_real(int64_t index, double value) {
  convert_one(DType::f64, &value, dtype_, const_cast<std::byte*>(bytes_.data.get()) + index * size_of(dtype_));
}

void Tensor::set_integer(int64_t index, int64_t value) {
  convert_one(DType::i64, &value, dtype_, const_cast<std::byte*>(bytes_.data.get()) + index * size_of(dtype_));
}

Tensor Tensor::aligned() const {
  if (reinterpret_cast<uintptr_t>(bytes_.data.get()) % size_of(dtype_) == 0) return *this;
  return {dtype_, shape_, Blob::copy_of(bytes_.view())};
}

Tensor Tensor::converted(DType dtype) const {
  if (dtype == dtype_) return aligned();
  Tensor result(dtype, shape_);
  copy_elements(strided(), result.strided());
  return result;
}

bool Tensor::operator==(const Tensor& other) const {
  if (dtype_ != other.dtype_ || shape_ != other.shape_) return false;
  return bytes_.data == other.bytes_.data || bytes_.view() == other.bytes_.view();
}

}  // namespace kiln
