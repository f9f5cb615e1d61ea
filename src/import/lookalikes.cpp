#include "import/lookalikes.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "core/error.h"
#include "import/protobuf.h"

namespace kiln {
namespace {

using namespace std::string_view_literals;

/// A kind of file that people take for a model.
struct Lookalike {
  size_t offset;
  std::string_view mark;
  std::string_view what;
  std::string_view remedy;
};

constexpr std::string_view export_from_torch = "load it in PyTorch and save it with torch.onnx.export";
constexpr std::string_view export_from_keras =
    "only Keras can load it: give it to kilnrt.build in Python, or export it as a SavedModel with "
    "keras.saving.load_model(FILE).export(FOLDER) and give that folder; weights alone must first be loaded into their "
    "model";
constexpr std::string_view build_from_source = "build from the source model, such as the ONNX file behind it";
constexpr std::string_view unpack = "unpack it and give the model inside";
constexpr std::string_view cfg_comes_first = "give the cfg first, and this file with --weights";
constexpr std::string_view save_as_utf8 = "if it is a cfg or a graph, save it as UTF-8";
constexpr std::string_view image_is_input = "give the model first, and the image as an input";

constexpr auto lookalikes = std::to_array<Lookalike>({
    {0, "version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"},
    {0, "KILNPLAN", "a Kiln plan", "load it as a plan, or give the ONNX file that it was built from"},
    {0, "\x80\x02", "a Python pickle, such as a PyTorch checkpoint", export_from_torch},
    {0, "\x80\x03", "a Python pickle, such as a PyTorch checkpoint", export_from_torch},
    {0, "\x80\x04", "a Python pickle, such as a PyTorch checkpoint", export_from_torch},
    {0, "\x80\x05", "a Python pickle, such as a PyTorch checkpoint", export_from_torch},
    {0, "PK\x03\x04", "a zip archive", unpack},
    {0, "\x1f\x8b", "a gzip archive", unpack},
    {257, "ustar", "a tar archive", unpack},
    {0, "\x89HDF", "an HDF5 file, as Keras saves", export_from_keras},
    {4, "TFL3", "a TensorFlow Lite file", "convert it with tf2onnx"},
    {4, "ORTM", "in ONNX Runtime's own format", "give the ONNX file that it was made from"},
    {0, "ftrt", "a TensorRT engine", build_from_source},
    {0, "ptrt", "a TensorRT engine", build_from_source},
    // Two versions, where ONNX has one and then a name.
    {0, "\x08\x01\x10", "a UFF model", "give the TensorFlow graph that it was made from, which Kiln reads itself"},
    {0, "GGUF", "a GGUF file of weights", "export the model that they belong to as ONNX"},
    {6, "\0\0{\""sv, "a safetensors file of weights", export_from_torch},
    {0, "\0\0\0\0\1\0\0\0"sv, "a file of Darknet weights", cfg_comes_first},
    {0, "\0\0\0\0\2\0\0\0"sv, "a file of Darknet weights", cfg_comes_first},
    {0, "\xff\xfe", "text in UTF-16", save_as_utf8},
    {0, "\xfe\xff", "text in UTF-16", save_as_utf8},
    {0, "\x93NUMPY", "a NumPy array", "give the model first, and the array as an input"},
    {0, "\x89PNG", "a PNG image", image_is_input},
    {0, "\xff\xd8\xff", "a JPEG image", image_is_input},
});

/// Caffe's layers are field 100, or field 2 in old files, where each has a name and a number for its type.
bool is_binary_caffe(std::string_view bytes) {
  try {
    for (protobuf::Fields field(bytes); field.next();) {
      if (field.number() == 100) return field.is_packed();
      if (field.number() > 8) return false;
      if (field.number() != 2) continue;
      bool named = false;
      for (protobuf::Fields part(field.bytes()); part.next();) {
        if (part.number() == 5) return named && !part.is_packed();
        named = named || (part.number() == 4 && part.is_packed());
      }
      return false;
    }
  } catch (const protozero::exception&) {  // NOLINT(bugprone-empty-catch): then it is something else.
  }
  return false;
}

bool is_textual_caffe(std::string_view bytes) {
  const std::string_view head = bytes.substr(0, 16384);
  const auto holds = [&](std::string_view word) { return head.find(word) != std::string_view::npos; };
  return holds("layer") && holds("top:") && holds("type:");
}

[[noreturn]] void fail_caffe() {
  fail("this is a Caffe model, which Kiln does not read; build from the source model converted to ONNX");
}

}  // namespace

void refuse_lookalikes(std::string_view bytes) {
  if (bytes.empty()) fail("the file is empty; export or download it again");
  // Writers put ONNX's field 1, the IR version, first. What follows is the user's, and may hold any mark.
  const bool starts_as_onnx = bytes[0] == '\x08' && !bytes.starts_with("\x08\x01\x10");
  if (starts_as_onnx && bytes.substr(std::min<size_t>(bytes.size(), 3), 5) != "\0\0\0\0\0"sv) return;
  const std::string_view head = bytes.substr(0, 1024);
  const auto holds = [&](std::string_view word) { return head.find(word) != std::string_view::npos; };
  if (head.starts_with("PK") && holds(".pkl")) fail("this is a PyTorch checkpoint, not a model; {}", export_from_torch);
  if (head.starts_with("PK") && holds("metadata.json") && holds("config.json")) {
    fail("this is a Keras file, which holds no graph; {}", export_from_keras);
  }
  for (const Lookalike& kind : lookalikes) {
    if (head.size() > kind.offset && head.substr(kind.offset).starts_with(kind.mark)) {
      fail("this is {}, not a model that Kiln reads; {}", kind.what, kind.remedy);
    }
  }
  if (std::ranges::all_of(head, [](unsigned char c) { return c >= ' ' || std::isspace(c) != 0; })) {
    if (holds("<html") || holds("<HTML") || holds("<!DOCTYPE") || holds("<!doctype")) {
      fail("this is a web page, not a model; download the file itself, from its \"raw\" or \"download\" link");
    }
    if (is_textual_caffe(bytes)) fail_caffe();
    fail("this is a text file, not a model; give an ONNX file, a TensorFlow graph or a Darknet cfg");
  }
  if (is_binary_caffe(bytes)) fail_caffe();
}

}  // namespace kiln
