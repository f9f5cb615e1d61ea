#include "flags.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "../console.h"
#include "core/words.h"
#include "values.h"

namespace kiln::cli::trtexec {
namespace {

using Text = const std::string&;

struct Flag {
  std::string_view name;
  std::string_view form;  ///< Empty for a switch.
  std::string_view help;  ///< Empty for another name of the one before.
  void (*read)(Text text, Flags& flags);
};

void set_option(std::string_view name, Text text, Flags& flags) {
  const api::Option& option = *api::find_option(name);
  option.read(option, text, flags.options.request);
}

/// A workspace of 0 allows no scratch, whereas a limit of 0 is none.
void read_workspace(Text text, Flags& flags) {
  flags.options.request.settings.options.scratch_limit = std::max<size_t>(bytes_in(text), 1);
}

void read_pools(Text text, Flags& flags) {
  for (const auto& [pool, size] : pairs_in(text)) {
    if (pool != "workspace") fail("Kiln has no pool \"{}\"; give only workspace", pool);
    read_workspace(size, flags);
  }
}

void read_level(Text text, Flags& flags) {
  constexpr std::array efforts{0, 1, 1, 2, 3, 3};
  flags.options.request.settings.options.effort = efforts.at(count_in(text, 0, efforts.size() - 1));
}

void read_constraints(Text text, Flags& flags) {
  if (text != "none" && text != "prefer" && text != "obey") fail("give none, prefer or obey, not \"{}\"", text);
  flags.obeys_precisions = text == "obey";
}

void read_input_files(Text text, Flags& flags) {
  for (const auto& [name, file] : pairs_in(text)) flags.options.input_files.push_back(strf("{}={}", name, file));
}

void read_percentiles(Text text, Flags& flags) {
  flags.percentiles.clear();
  for (const std::string_view each : parts_of(text, ",")) flags.percentiles.push_back(number_in(each, 0, 100));
}

void read_device(Text text, Flags& flags) {
  set_option("device", std::isdigit(static_cast<unsigned char>(text[0])) != 0 ? "cuda:" + text : text, flags);
}

void read_streams(Text text, Flags& flags) { flags.pace.streams = count_in(text, 1, 256); }
void read_library(Text text, Flags& flags) { set_option("plugin", text, flags); }
void skip_inference(Text /*text*/, Flags& flags) { flags.infers = false; }
void change_nothing(Text /*text*/, Flags& /*flags*/) {}

constexpr double day_seconds = 86400;

constexpr auto flag_table = std::to_array<Flag>({
    {"onnx", "FILE", "The model to build", [](Text text, Flags& flags) { flags.onnx = text; }},
    {"saveEngine", "FILE", "Write the plan", [](Text text, Flags& flags) { flags.options.plan_file = text; }},
    {"loadEngine", "FILE", "A plan to use instead", [](Text text, Flags& flags) { flags.load_engine = text; }},
    {"fp16", "", "Compute in FP16", [](Text, Flags& flags) { flags.fp16 = true; }},
    {"bf16", "", "Compute in BF16", [](Text, Flags& flags) { flags.bf16 = true; }},
    {"int8", "", "Use INT8, given --calibrate", [](Text, Flags& flags) { flags.int8 = true; }},
    {"best", "", "--fp16 and --int8", [](Text, Flags& flags) { flags.fp16 = flags.int8 = true; }},
    {"noTF32", "", "Compute in full FP32", [](Text, Flags& flags) { flags.tf32 = false; }},
    {"stronglyTyped", "", "Keep the model's types", [](Text, Flags& flags) { flags.strongly_typed = true; }},
    {"calibrate", "DIR|IN.npz", "Kiln's own: samples for INT8 and safe FP16",
     [](Text text, Flags& flags) { flags.options.calibration = text; }},
    {"shapes", "NAME:8x3x224x224,...", "The shapes to run with",
     [](Text text, Flags& flags) { flags.shapes = shapes_in(text); }},
    {"minShapes", "...", "The least to build for",
     [](Text text, Flags& flags) { flags.least_shapes = shapes_in(text); }},
    {"optShapes", "...", "Those to tune for", [](Text text, Flags& flags) { flags.usual_shapes = shapes_in(text); }},
    {"maxShapes", "...", "The greatest", [](Text text, Flags& flags) { flags.greatest_shapes = shapes_in(text); }},
    {"workspace", "MiB", "The most scratch for a kernel", read_workspace},
    {"memPoolSize", "workspace:MiB", "", read_pools},
    {"skipInference", "", "Only build", skip_inference},
    {"buildOnly", "", "", skip_inference},
    {"timingCacheFile", "FILE", "Where timings are kept",
     [](Text text, Flags& flags) { set_option("timing-cache", text, flags); }},
    {"builderOptimizationLevel", "0..5", "How hard to tune; default 3", read_level},
    {"layerPrecisions", "NAME:fp32,...", "Keep these nodes in FP32",
     [](Text text, Flags& flags) { flags.layer_precisions = pairs_in(text); }},
    {"precisionConstraints", "none|prefer|obey", "With obey, refuse what cannot be followed", read_constraints},
    {"inputIOFormats", "fp16:chw,...", "Types and layouts of the inputs",
     [](Text text, Flags& flags) { flags.input_formats = formats_in(text); }},
    {"outputIOFormats", "fp16:chw,...", "And of the outputs",
     [](Text text, Flags& flags) { flags.output_formats = formats_in(text); }},
    {"plugins", "LIB", "A library of Kiln's plugins; repeatable", read_library},
    {"staticPlugins", "LIB", "", read_library},
    {"dynamicPlugins", "LIB", "", read_library},
    {"loadInputs", "NAME:FILE,...", "Raw bytes, .npy files or images; others are random", read_input_files},
    {"dumpOutput", "", "Print the outputs", [](Text, Flags& flags) { flags.dumps_output = true; }},
    {"exportOutput", "FILE", "Write them as JSON", [](Text text, Flags& flags) { flags.output_file = text; }},
    {"exportTimes", "FILE", "Write each query's times as JSON",
     [](Text text, Flags& flags) { flags.times_file = text; }},
    {"dumpProfile", "", "Print each layer's time", [](Text, Flags& flags) { flags.options.profile = true; }},
    {"exportProfile", "FILE", "Write those as JSON", [](Text text, Flags& flags) { flags.profile_file = text; }},
    {"iterations", "N", "The fewest queries; default 10",
     [](Text text, Flags& flags) { flags.pace.iterations = count_in(text, 0, INT32_MAX); }},
    {"warmUp", "MS", "How long to run first; default 200",
     [](Text text, Flags& flags) { flags.pace.warm_up_ms = number_in(text, 0, 1e3 * day_seconds); }},
    {"duration", "S", "The shortest time to measure; default 3",
     [](Text text, Flags& flags) { flags.pace.seconds = number_in(text, 0, day_seconds); }},
    {"avgRuns", "N", "Queries in each printed average; default 10",
     [](Text text, Flags& flags) { flags.runs_in_average = count_in(text, 1, INT32_MAX); }},
    {"percentile", "P,...", "Default 90,95,99", read_percentiles},
    {"infStreams", "N", "Contexts that run at once; default 1", read_streams},
    {"streams", "N", "", read_streams},
    {"noDataTransfers", "", "Leave inputs and outputs on the device",
     [](Text, Flags& flags) { flags.pace.transfers = false; }},
    {"device", "N|cpu", "The GPU's number; by default the first, or else the CPU", read_device},
    {"verbose", "", "Say more", [](Text, Flags& flags) { flags.verbose = true; }},
    {"help", "", "Print this", [](Text, Flags& flags) { flags.help = true; }},
    {"explicitBatch", "", "Change nothing, since Kiln always works so", change_nothing},
    {"useCudaGraph", "", "", change_nothing},
    {"separateProfileRun", "", "", change_nothing},
    {"threads", "", "", change_nothing},
    {"useSpinWait", "", "Change nothing: the driver decides how to wait", change_nothing},
});

std::string_view why_refused(std::string_view name) {
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };
  if (name.find("DLA") != std::string_view::npos || name == "allowGPUFallback") return "Kiln does not run on a DLA";
  if (name.starts_with("uff")) return "Kiln does not read UFF; build from the source model, with `kiln build`";
  if (is_among({"deploy", "model"})) return "Kiln does not read Caffe; build from the source model converted to ONNX";
  if (is_among({"batch", "maxBatch"})) return "the batch is part of a shape; give --shapes";
  if (name == "calib") return "Kiln does not read TensorRT's calibration; give samples with --calibrate=DIR";
  if (is_among({"fp8", "int4"})) return "Kiln has no such precision; give --fp16 or --int8";
  return "Kiln does not have this flag; see `kiln trtexec --help`";
}

void read_flag(Text word, Flags& flags) {
  const size_t sign = std::min(word.find('='), word.size());
  const std::string spelling = word == "-h" ? "--help" : word.substr(0, sign);
  if (!spelling.starts_with("--")) fail("\"{}\" is no flag; each has the form --name or --name=value", word);
  const std::string value = word.substr(std::min(sign + 1, word.size()));
  api::at_place(spelling, [&] {
    const std::string_view name = std::string_view(spelling).substr(2);
    const auto flag = std::ranges::find(flag_table, name, &Flag::name);
    if (flag == flag_table.end()) fail("{}", why_refused(name));
    if (flag->form.empty() && sign < word.size()) fail("it takes no value");
    if (!flag->form.empty() && value.empty()) fail("give it a value, as in {}={}", spelling, flag->form);
    flag->read(value, flags);
  });
}

}  // namespace

Flags read_flags(const std::vector<std::string>& words) {
  Flags flags;
  for (Text word : words) read_flag(word, flags);
  if (flags.help) return flags;
  if (flags.onnx.empty() && flags.load_engine.empty()) fail("give --onnx=FILE or --loadEngine=FILE; see --help");
  if (flags.strongly_typed && (flags.fp16 || flags.bf16 || flags.int8 || !flags.layer_precisions.empty())) {
    fail("--stronglyTyped takes the types from the model, so no other flag can name a precision");
  }
  flags.options.file = flags.load_engine.empty() ? flags.onnx : flags.load_engine;
  return flags;
}

void print_help() {
  std::vector<Row> rows;
  for (const Flag& flag : flag_table) {
    rows.push_back({strf("--{}{}{}", flag.name, flag.form.empty() ? "" : "=", flag.form),
                    std::string(flag.help.empty() ? "The same" : flag.help)});
  }
  print_line("Builds and times a model, with the flags of TensorRT's trtexec.\nUsage: kiln trtexec [FLAG]...\n");
  print_table(rows, "ll", "  ");
}

}  // namespace kiln::cli::trtexec
