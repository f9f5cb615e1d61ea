#include "import/tensorflow/tensors.h"

#include <algorithm>
#include <array>
#include <utility>

#include "import/protobuf.h"

namespace kiln::tensorflow {
namespace {

struct TypeName {
  std::string_view theirs, ours;
};

/// By TensorFlow's numbers.
constexpr auto type_names = std::to_array<TypeName>({
    {"INVALID", "unknown"},
    {"FLOAT", "f32"},
    {"DOUBLE", "f64"},
    {"INT32", "i32"},
    {"UINT8", "u8"},
    {"INT16", "i16"},
    {"INT8", "i8"},
    {"STRING", "string"},
    {"COMPLEX64", "complex64"},
    {"INT64", "i64"},
    {"BOOL", "bool"},
    {"QINT8", "qint8"},
    {"QUINT8", "quint8"},
    {"QINT32", "qint32"},
    {"BFLOAT16", "bf16"},
    {"QINT16", "qint16"},
    {"QUINT16", "quint16"},
    {"UINT16", "u16"},
    {"COMPLEX128", "complex128"},
    {"HALF", "f16"},
    {"RESOURCE", "resource"},
    {"VARIANT", "variant"},
    {"UINT32", "u32"},
    {"UINT64", "u64"},
});

/// A reference to a variable has the number of its elements' type, plus this.
constexpr int64_t reference_offset = 100;

}  // namespace

int64_t type_named(std::string_view name) {
  if (name.ends_with("_REF")) name.remove_suffix(4);
  const auto* found = std::ranges::find(type_names, name, &TypeName::theirs);
  return found == type_names.end() ? 0 : found - type_names.begin();
}

int64_t type_number(DType dtype) {
  return std::ranges::find(type_names, name_of(dtype), &TypeName::ours) - type_names.begin();
}

std::string type_text(int64_t type) {
  if (type > reference_offset) type -= reference_offset;
  return type >= 0 && type < std::ssize(type_names) ? std::string(type_names.at(type).ours) : strf("number {}", type);
}

bool is_usable(int64_t type) { return dtype_named(type_text(type)) || type_text(type) == "resource"; }

DType dtype_of(int64_t type) {
  if (const auto dtype = dtype_named(type_text(type))) return *dtype;
  fail("the type {} is not supported; only booleans, integers and floats of 16 bits or more are", type_text(type));
}

TensorProto read_tensor(std::string_view bytes) {
  return protobuf::decoded("TensorFlow model", [&] {
    TensorProto tensor;
    for (protobuf::Fields field(bytes); field.next();) {
      switch (field.number()) {
        case 1: tensor.type = field.integer(); break;
        case 2: tensor.shape = read_shape(field.bytes()).value_or(Ints{-1}); break;
        case 4: tensor.raw = field.bytes(), tensor.is_whole = !tensor.raw.empty(); break;
        case 5:
        case 6: field.is_packed() ? void(tensor.raw = field.bytes()) : field.append_to(tensor.reals); break;
        case 8: tensor.texts.push_back(field.bytes()); break;
        case 7:
        case 10:
        case 11:
        case 13:
        case 16:
        case 17: field.append_to(tensor.integers); break;
        default: break;
      }
    }
    return tensor;
  });
}

Tensor tensor_of_bytes(DType dtype, const Ints& shape, const Blob& bytes) {
  if (std::cmp_not_equal(bytes.size, element_count({element_count(shape), static_cast<int64_t>(size_of(dtype))}))) {
    fail("its data does not fill {}, so the file is damaged; save or download it again",
         Type{dtype, to_shape(shape)}.text());
  }
  if (bytes.size == 0) return {dtype, shape};
  // Any byte but 0 is true, and kernels count on 1.
  return dtype == DType::boolean ? Tensor(DType::u8, shape, bytes).converted(dtype) : Tensor(dtype, shape, bytes);
}

Tensor listed_elements(const TensorProto& proto, const Blob& owner) {
  const DType dtype = dtype_of(proto.type);
  if (!proto.raw.empty()) {
    const Blob bytes = owner.slice(proto.raw.data() - owner.view().data(), proto.raw.size());
    return tensor_of_bytes(dtype, {static_cast<int64_t>(bytes.size / size_of(dtype))}, bytes);
  }
  if (!proto.reals.empty()) return Tensor::of_reals(dtype, {std::ssize(proto.reals)}, proto.reals);
  const Ints shape{std::ssize(proto.integers)};
  if (computed_as(dtype) == dtype) return Tensor::of_integers(dtype, shape, proto.integers);
  return {dtype, shape, Tensor::of_integers(DType::u16, shape, proto.integers).bytes()};  // Their bits.
}

}  // namespace kiln::tensorflow
