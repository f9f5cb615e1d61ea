// Tensors in host memory.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/dim.h"
#include "core/dtype.h"

namespace kiln {

inline constexpr size_t most_axes = 16;

struct Type {
  DType dtype = DType::f32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  /// "f32[batch, 3, 224, 224]"
  std::string text() const;
  bool operator==(const Type&) const = default;
};

/// Bytes that stay valid while any copy lives: an allocation, or part of a mapped file.
struct Blob {
  std::shared_ptr<const std::byte> data;
  size_t size = 0;

  static Blob copy_of(std::string_view bytes);
  Blob slice(size_t offset, size_t length) const { return {{data, data.get() + offset}, length}; }
  std::string_view view() const { return {reinterpret_cast<const char*>(data.get()), size}; }
};

/// Uninitialised and aligned to 64 bytes. Fails with the size if there is too little memory.
std::shared_ptr<std::byte> allocate_host(size_t bytes);

/// Strided elements that somebody else owns, on the host or on a device. Strides count elements.
struct Strided {
  void* data = nullptr;
  DType dtype = DType::f32;
  Ints shape;
  Ints strides;
};

/// Converts as a Cast does, in host memory. The shapes must be equal.
void copy_elements(const Strided& from, const Strided& to);

/// Dense and row-major. Copies share the elements, which must not change once a copy has been handed on.
class Tensor {
 public:
  Tensor() : Tensor(DType::f32, {0}) {}
  /// Uninitialised.
  Tensor(DType dtype, Ints shape);
  /// Shares the bytes. They may lie at any address, as those in an ONNX file do.
  Tensor(DType dtype, Ints shape, Blob bytes);
  static Tensor of_reals(DType dtype, Ints shape, const std::vector<double>& values);
  static Tensor of_integers(DType dtype, Ints shape, const Ints& values);

  DType dtype() const { return dtype_; }
  const Ints& shape() const { return shape_; }
  Type type() const { return {dtype_, to_shape(shape_)}; }
  int64_t count() const { return static_cast<int64_t>(bytes_.size / size_of(dtype_)); }
  const Blob& bytes() const { return bytes_; }
  Strided strided() const;

  /// Typed access, for a tensor that is `aligned()`.
  template <class T>
  std::span<const T> values() const {
    return {static_cast<const T*>(typed_data(sizeof(T))), static_cast<size_t>(count())};
  }
  /// Only for whoever allocated the tensor.
  template <class T>
  std::span<T> mutable_values() {
    return {static_cast<T*>(typed_data(sizeof(T))), static_cast<size_t>(count())};
  }

  double real_at(int64_t index) const;
  /// A u64 comes as its bits.
  int64_t integer_at(int64_t index) const;
  void set_real(int64_t index, double value);
  void set_integer(int64_t index, int64_t value);

  /// Itself, or a copy if its address does not suit its type.
  Tensor aligned() const;
  Tensor reshaped(Ints shape) const { return {dtype_, std::move(shape), bytes_}; }
  Tensor converted(DType dtype) const;

  /// Bit for bit.
  bool operator==(const Tensor& other) const;

 private:
  void* typed_data(size_t element_bytes) const;

  DType dtype_;
  Ints shape_;
  Blob bytes_;
};

/// Both fail if a size is negative or the product overflows.
int64_t element_count(const Ints& shape);
size_t byte_count(DType dtype, const Ints& shape);
Ints dense_strides(const Ints& shape);

}  // namespace kiln
