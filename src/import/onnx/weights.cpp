#include "import/onnx/weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/files.h"
#include "core/paths.h"
#include "core/words.h"
#include "import/control.h"

namespace kiln::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "raw tensors are used as they lie in the file");

/// A small file could otherwise ask for any amount of memory.
constexpr int64_t most_densified_bytes = 1 << 30;

namespace fs = std::filesystem;

/// By ONNX's numbers, with Kiln's names for those that it has.
constexpr auto element_types = std::to_array<std::string_view>({"undefined",
                                                                "f32",
                                                                "u8",
                                                                "i8",
                                                                "u16",
                                                                "i16",
                                                                "i32",
                                                                "i64",
                                                                "string",
                                                                "bool",
                                                                "f16",
                                                                "f64",
                                                                "u32",
                                                                "u64",
                                                                "complex64",
                                                                "complex128",
                                                                "bf16",
                                                                "float8e4m3fn",
                                                                "float8e4m3fnuz",
                                                                "float8e5m2",
                                                                "float8e5m2fnuz",
                                                                "uint4",
                                                                "int4",
                                                                "float4e2m1",
                                                                "float8e8m0",
                                                                "uint2",
                                                                "int2"});

size_t parse_size(std::string_view text, size_t otherwise) {
  if (text.empty()) return otherwise;
  size_t size = 0;
  if (!parses_as(text, size)) fail("\"{}\" is no offset or length of external data; export the model again", text);
  return size;
}

bool leaves_its_folder(const fs::path& relative) {
  return relative.empty() || relative.has_root_path() || *relative.begin() == "..";
}

}  // namespace

int64_t element_type_of(DType dtype) {
  return std::ranges::find(element_types, name_of(dtype)) - element_types.begin();
}

DType dtype_of(int64_t element_type) {
  const bool named = element_type >= 0 && element_type < std::ssize(element_types);
  const std::string name = named ? std::string(element_types.at(element_type)) : strf("number {}", element_type);
  if (const auto dtype = dtype_named(name)) return *dtype;
  refuse(strf(
      "the type {} is not supported; export the model with booleans, integers of 8 bits or more, or floats of 16 or "
      "more",
      name));
}

Tensor Weights::load(std::string_view encoded, bool is_sparse) {
  if (is_sparse) return densified(read_sparse_tensor(encoded));
  const TensorProto proto = read_tensor(encoded);
  try {
    Tensor tensor = elements_of(proto);
    if (tensor.dtype() != DType::boolean) return tensor;
    // Any byte but 0 is true, and kernels count on 1.
    return Tensor(DType::u8, tensor.shape(), tensor.bytes()).converted(DType::boolean);
  } catch (const Refusal& refusal) {
    throw proto.name.empty() ? refusal : Refusal(refusal.within(strf("tensor \"{}\"", proto.name)));
  } catch (const Failure& failure) {
    throw proto.name.empty() ? failure : failure.within(strf("tensor \"{}\"", proto.name));
  }
}

Tensor Weights::densified(const SparseTensorProto& proto) {
  const Tensor values = load(proto.values);
  const Tensor indices = values.count() == 0 ? Tensor(DType::i64, {0}) : load(proto.indices);
  // An index is either a position in the whole, or one along each axis.
  const Ints limits = indices.shape().size() == 2 ? proto.shape : Ints{element_count(proto.shape)};
  if (indices.dtype() != DType::i64 || indices.count() != values.count() * std::ssize(limits)) {
    fail("a sparse tensor needs an i64 index for each of its values; export the model again");
  }
  const auto width = static_cast<int64_t>(size_of(values.dtype()));
  const int64_t bytes = element_count({element_count(proto.shape), width});
  if (bytes > most_densified_bytes - densified_bytes_) {
    refuse(strf("the model's sparse tensors fill more than {} when made dense; export it with dense weights",
                describe_bytes(most_densified_bytes)));
  }
  densified_bytes_ += bytes;

  Tensor dense(values.dtype(), proto.shape);
  auto* elements = static_cast<std::byte*>(dense.strided().data);
  std::fill_n(elements, bytes, std::byte{0});
  for (int64_t i = 0, next = 0; i < values.count(); ++i) {
    int64_t position = 0;
    for (const int64_t limit : limits) {
      const int64_t index = indices.integer_at(next++);
      if (index < 0 || index >= limit) fail("an index of a sparse tensor lies outside it; export the model again");
      position = position * limit + index;
    }
    std::memcpy(elements + position * width, values.bytes().data.get() + i * width, width);
  }
  return dense;
}

Tensor Weights::elements_of(const TensorProto& proto) {
  const DType dtype = dtype_of(proto.element_type);
  const int64_t count = element_count(proto.shape);
  const auto width = static_cast<int64_t>(size_of(dtype));
  const auto needed = static_cast<size_t>(element_count({count, width}));
  if (proto.is_external) return {dtype, proto.shape, external_bytes(proto, needed)};
  if (count == 0) return {dtype, proto.shape};
  if (proto.raw.size() == needed) {
    return {dtype, proto.shape, source_.bytes.slice(proto.raw.data() - source_.bytes.view().data(), needed)};
  }
  if (std::ssize(proto.reals) == count) return Tensor::of_reals(dtype, proto.shape, proto.reals);
  if (std::ssize(proto.integers) != count) {
    fail("its data does not fill {}, so the file is damaged; export or download it again",
         Type{dtype, to_shape(proto.shape)}.text());
  }
  if (computed_as(dtype) == dtype) return Tensor::of_integers(dtype, proto.shape, proto.integers);
  return {dtype, proto.shape, Tensor::of_integers(DType::u16, proto.shape, proto.integers).bytes()};  // Their bits.
}

Blob Weights::external_data(const TensorProto& proto) {
  const size_t whole = external_file(std::string(proto.location)).size;
  if (!proto.length.empty()) return external_bytes(proto, 0);
  return external_bytes(proto, whole - std::min(whole, parse_size(proto.offset, 0)));
}

Blob Weights::external_bytes(const TensorProto& proto, size_t needed) {
  const Blob& file = external_file(std::string(proto.location));
  const size_t offset = parse_size(proto.offset, 0);
  const size_t length = parse_size(proto.length, needed);
  if (offset > file.size || length > file.size - offset) {
    fail(
        "its external data file \"{}\" is too short: it has {} bytes, and {} are needed from offset {}; copy or "
        "download it again",
        proto.location, file.size, length, offset);
  }
  return file.slice(offset, length);
}

const Blob& Weights::external_file(const std::string& location) {
  std::map<std::string, Blob>& files = source_.external_data != nullptr ? *source_.external_data : files_;
  if (const auto found = files.find(location); found != files.end()) return found->second;
  if (source_.folder.empty()) {
    fail("its data is in the external file \"{}\"; load the model from its path, not from memory", location);
  }
  const auto refuse = [&] {
    fail(
        "its external data \"{}\" lies outside the model's folder; move the file beside the model and save the model "
        "with that location",
        location);
  };
  if (leaves_its_folder(native_path(location).lexically_normal())) refuse();
  std::error_code error;
  const fs::path path = fs::canonical(native_path(source_.folder) / native_path(location), error);
  if (error)
    fail("its external data file \"{}\" cannot be found ({}); put it beside the model", location, error.message());
  // Download caches make the model and its data links into one other folder, which then counts as the model's too.
  const auto holds_it = [&](const fs::path& folder) { return !leaves_its_folder(path.lexically_relative(folder)); };
  if (!holds_it(fs::canonical(native_path(source_.folder), error)) &&
      !holds_it(fs::canonical(native_path(source_.name), error).parent_path()))
    refuse();
  if (source_.on_external_file) source_.on_external_file(path_text(path));
  return files[location] = map_file(path_text(path));
}

}  // namespace kiln::onnx
