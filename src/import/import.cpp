#include "import/import.h"

#include <algorithm>
#include <initializer_list>
#include <new>
#include <set>
#include <utility>

#include "core/files.h"
#include "core/paths.h"
#include "graph/given_graph.h"
#include "graph/port_types.h"
#include "graph/symbols.h"
#include "import/darknet/translate.h"
#include "import/format.h"
#include "import/lookalikes.h"
#include "import/onnx/survey.h"
#include "import/onnx/translate.h"
#include "import/survey.h"
#include "import/tensorflow/tensorflow.h"

namespace kiln {
namespace {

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
  const std::string folder = folder_prefix(path);
  return {map_file(path), path, folder.empty() ? "." : folder};
}

std::unique_ptr<Graph> import_model(const ModelSource& source, const ImportOptions& options, const Log& log) {
  try {
    auto graph = std::make_unique<Graph>();
    warn_of(format_for(source, options).translate(source, options, log, *graph), source, log);
    const std::vector<bool> live = live_nodes(*graph);
    auto kept = std::make_unique<Graph>();
    transfer_nodes(std::move(graph), live, *kept, [&](Node node) { return add_node(*kept, std::move(node)); });
    if (!options.narrow_indices) return kept;
    std::vector<DType> types = port_types(*kept);
    std::ranges::replace(types, DType::i64, DType::i32);
    return with_port_types(std::move(kept), types);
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
