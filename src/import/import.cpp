#include "import/import.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <initializer_list>
#include <new>
#include <set>
#include <utility>

#include "core/files.h"
#include "graph/given_graph.h"
#include "graph/symbols.h"
#include "import/darknet/translate.h"
#include "import/format.h"
#include "import/onnx/survey.h"
#include "import/onnx/translate.h"
#include "import/survey.h"
#include "import/tensorflow/tensorflow.h"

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
    {0, "ftrt", "a TensorRT engine", "give the ONNX file that it was built from"},
    {0, "ptrt", "a TensorRT engine", "give the ONNX file that it was built from"},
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

/// Fails with what the bytes are, if they are known to be no model.
void refuse_lookalikes(std::string_view bytes) {
  if (bytes.empty()) fail("the file is empty; export or download it again");
  // Writers put ONNX's field 1, the IR version, first. What follows is the user's, and may hold any mark.
  if (bytes[0] == '\x08' && bytes.substr(std::min<size_t>(bytes.size(), 3), 5) != "\0\0\0\0\0"sv) return;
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
    fail("this is a text file, not a model; give an ONNX file, a TensorFlow graph or a Darknet cfg");
  }
}

std::vector<Remark> translate_onnx(const ModelSource& source, const ImportOptions& options, const Log& log,
                                   Graph& graph) {
  std::vector<Remark> remarks = onnx::translate(source, options, log, graph);
  if (graph.question && log.on_message) {
    // The rest of the model deserves its warnings now. That it has questions, the build tells once.
    remarks = onnx::survey(source, options, {});
    std::erase_if(remarks, [](const Remark& each) { return each.message.starts_with(onnx::built_on_first_run); });
  }
  return remarks;
}

constexpr Format onnx_format{.name = "ONNX", .translate = translate_onnx, .survey = onnx::survey};

/// ONNX has no mark of its own, so it takes what is neither another format nor a lookalike.
const Format& format_of(const ModelSource& source) {
  const std::initializer_list<const Format*> marked = {&tensorflow::format, &darknet::format};
  for (const Format* format : marked) {
    if (format->recognises(source)) return *format;
  }
  refuse_lookalikes(source.bytes.view());
  return onnx_format;
}

const Format& format_for(const ModelSource& source, const ImportOptions& options) {
  const Format& format = format_of(source);
  if (!options.weights.empty() && !format.takes_weights) {
    fail("--weights is for Darknet and TensorFlow, but this model is {}; leave it out", format.name);
  }
  if (options.selection && !format.selects_boxes) {
    fail("thresholding and NMS are options for Darknet detectors, but this model is {}; make them part of the model",
         format.name);
  }
  return format;
}

/// A model with a mistake often has it in every layer, so only the first few nodes are named.
void warn_of(const std::vector<Remark>& remarks, const ModelSource& source, const Log& log) {
  constexpr size_t most_named = 8;
  std::set<std::string> said;
  for (const Remark& remark : remarks) {
    if (said.insert(remark.text()).second && said.size() <= most_named) {
      log.warning(
          strf("{}: {}{}", source.name, remark.severity == Severity::error ? "a run may fail at " : "", remark.text()));
    }
  }
  if (said.size() > most_named) {
    log.warning(strf("{}: `kiln check` lists {} more warnings", source.name, said.size() - most_named));
  }
}

}  // namespace

ModelSource ModelSource::from_file(const std::string& given) {
  const std::string path = tensorflow::graph_file(given);
  const size_t slash = path.rfind('/');
  return {map_file(path), path, slash == std::string::npos ? "." : path.substr(0, slash + 1)};
}

std::unique_ptr<Graph> import_model(const ModelSource& source, const ImportOptions& options, const Log& log) {
  try {
    auto graph = std::make_unique<Graph>();
    warn_of(format_for(source, options).translate(source, options, log, *graph), source, log);
    const std::vector<bool> live = live_nodes(*graph);
    auto kept = std::make_unique<Graph>();
    transfer_nodes(std::move(graph), live, *kept, [&](Node node) { return add_node(*kept, std::move(node)); });
    return kept;
  } catch (const Failure& failure) {
    throw failure.within(source.name);
  } catch (const std::bad_alloc&) {
    fail_machine("{}: out of memory while reading it; free some memory", source.name);
  }
}

std::vector<Remark> survey_model(const ModelSource& source, const ImportOptions& options, const Log& log) {
  try {
    return format_for(source, options).survey(source, options, log);
  } catch (const Failure& failure) {
    throw failure.within(source.name);
  }
}

std::string_view format_name(const ModelSource& source) { return format_of(source).name; }

Metadata model_metadata(const ModelSource& source, const ImportOptions& options) {
  if (source.bytes.size == 0) return {};  // A network made of layers.
  try {
    const Format& format = format_of(source);
    return format.metadata != nullptr ? format.metadata(source, options) : Metadata();
  } catch (const Failure& failure) {
    throw failure.within(source.name);
  }
}

}  // namespace kiln
