// TensorFlow's element types, and tensors as its messages hold them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "import/tensorflow/proto.h"

namespace kiln::tensorflow {

/// Of "FLOAT" or "INT32_REF". One that is not known gets a number that no type has.
int64_t type_named(std::string_view name);
/// Kiln's name where it has the type, and else TensorFlow's.
std::string type_text(int64_t type);
/// Fails, naming it, for a type that Kiln lacks.
DType dtype_of(int64_t type);
int64_t type_number(DType dtype);
/// Whether it is a number or a boolean that Kiln has, or a handle to a variable.
bool is_usable(int64_t type);

struct TensorProto {
  int64_t type = 0;
  Ints shape;
  /// The elements, in one of four forms. Packed floats count as raw: their encoding is the same.
  std::string_view raw;
  bool is_whole = false;  ///< The form leaves no element out.
  std::vector<double> reals;
  Ints integers;
  Names texts;
};

TensorProto read_tensor(std::string_view bytes);
/// The elements that are there, as a vector. Where they are too few, TensorFlow repeats the last. `owner` holds the
/// message.
Tensor listed_elements(const TensorProto& proto, const Blob& owner);
/// Fails unless the bytes fill the shape.
Tensor tensor_of_bytes(DType dtype, const Ints& shape, const Blob& bytes);

}  // namespace kiln::tensorflow
