#include "numpy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "api/steps.h"
#include "zip.h"

namespace kiln::cli {
namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";

/// In the order of DType. Packages that add BF16 to NumPy save it as two opaque bytes.
constexpr std::array<std::string_view, 13> numpy_codes = {"b1", "i1", "i2", "i4", "i8", "u1", "u2",
                                                          "u4", "u8", "f2", "V2", "f4", "f8"};

[[noreturn]] void fail_npy_header() { fail("the array's header is damaged; save it again with NumPy"); }

/// The header is a Python dictionary. Returns all that follows the key's colon.
std::string_view after_key(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  const size_t start = colon == std::string_view::npos ? colon : header.find_first_not_of(' ', colon + 1);
  if (start == std::string_view::npos) fail_npy_header();
  return header.substr(start);
}

Ints shape_in(std::string_view text) {
  if (!text.starts_with('(') || text.find(')') == std::string_view::npos) fail_npy_header();
  Ints shape;
  for (size_t at = 1; text[at = text.find_first_not_of(", L", at)] != ')';) {
    const auto [end, error] = std::from_chars(text.data() + at, text.data() + text.size(), shape.emplace_back());
    if (error != std::errc()) fail_npy_header();
    at = end - text.data();
  }
  if (shape.size() > most_axes) fail("the array has {} axes, and at most {} are possible", shape.size(), most_axes);
  return shape;
}

Tensor byte_swapped(const Tensor& tensor) {
  Tensor result(tensor.dtype(), tensor.shape());
  const size_t size = size_of(tensor.dtype());
  const std::byte* from = tensor.bytes().data.get();
  auto* to = static_cast<std::byte*>(result.strided().data);
  for (size_t at = 0; at < tensor.bytes().size; at += size) std::reverse_copy(from + at, from + at + size, to + at);
  return result;
}

Tensor from_fortran_order(const Tensor& tensor) {
  Strided from = tensor.strided();
  from.strides = dense_strides(Ints(from.shape.rbegin(), from.shape.rend()));
  std::ranges::reverse(from.strides);
  Tensor result(tensor.dtype(), tensor.shape());
  copy_elements(from, result.strided());
  return result;
}

/// What comes before the elements.
std::string npy_header(const Tensor& tensor) {
  std::string text = strf("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                          size_of(tensor.dtype()) == 1 ? '|' : '<', numpy_codes.at(static_cast<size_t>(tensor.dtype())),
                          join(tensor.shape(), ", "), tensor.shape().size() == 1 ? "," : "");
  text.append(63 - (text.size() + 10) % 64, ' ') += '\n';  // The elements start at a multiple of 64.
  return std::string(npy_magic) +
         std::string{1, 0, static_cast<char>(text.size() % 256), static_cast<char>(text.size() / 256)} + text;
}

}  // namespace

bool looks_like_npy(std::string_view bytes) { return bytes.starts_with(npy_magic); }

Tensor read_npy(const Blob& bytes, Alignment alignment) {
  const std::string_view file = bytes.view();
  if (!looks_like_npy(file) || file.size() < 12) fail("is not a NumPy array; write it with numpy.save");
  const size_t start = file[6] == 1 ? 10 : 12;
  uint32_t length = 0;
  std::memcpy(&length, file.data() + 8, start - 8);
  if (length > file.size() - start) fail_npy_header();
  const std::string_view header = file.substr(start, length);

  std::string_view code = after_key(header, "descr");
  code = code.substr(1, code.find(code[0], 1) - 1);
  const auto* known = code.empty() ? numpy_codes.end() : std::ranges::find(numpy_codes, code.substr(1));
  if (known == numpy_codes.end()) {
    fail("the array's type is '{:.20}'; convert it to booleans, integers or floats with astype", code);
  }
  Tensor tensor(static_cast<DType>(known - numpy_codes.begin()), shape_in(after_key(header, "shape")),
                bytes.slice(start + length, file.size() - start - length));
  if (code[0] == '>') tensor = byte_swapped(tensor);
  if (after_key(header, "fortran_order").starts_with("True")) return from_fortran_order(tensor);
  return alignment == Alignment::natural ? tensor.aligned() : tensor;
}

NamedTensors read_npz(const std::string& path, Alignment alignment) {
  const Blob file = map_file(path);
  return api::at_place(path, [&] {
    if (looks_like_npy(file.view())) fail("is one array, not an .npz; give it as --input NAME=FILE");
    if (!file.view().starts_with("PK")) fail("is not an .npz; write it with numpy.savez, keyed by input name");
    NamedTensors tensors;
    for (const ZipMember& member : read_zip(file)) {
      const std::string name = member.name.substr(0, member.name.size() - (member.name.ends_with(".npy") ? 4 : 0));
      tensors.emplace_back(name,
                           api::at_place(strf("\"{}\"", name), [&] { return read_npy(member.bytes, alignment); }));
    }
    return tensors;
  });
}

void write_npz(const std::string& path, const NamedTensors& tensors) {
  ZipWriter archive(path);
  for (const auto& [name, tensor] : tensors) {
    const Tensor array = tensor.dtype() == DType::bf16 ? tensor.converted(DType::f32) : tensor;
    archive.add(name + ".npy", {npy_header(array), array.bytes().view()});
  }
  archive.commit();
}

}  // namespace kiln::cli
