// A libFuzzer target for each reader; KILN_READER names it. An input of two files has `border` between them.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "../../cli/numpy.h"
#include "compile/timing_cache.h"
#include "core/process.h"
#include "import/import.h"
#include "import/tensorflow/checkpoint.h"
#include "plan/container.h"
#include "plan/plan.h"

namespace kiln {
namespace {

using Bytes = std::string_view;

constexpr Bytes border = "\n--next--\n";

/// Of exactly its size, unlike a mapped file, so that reading past its end is caught.
Blob exact_copy(Bytes bytes) { return Blob::copy_of(bytes); }

std::pair<Bytes, Bytes> two_files(Bytes bytes) {
  const size_t end = std::min(bytes.find(border), bytes.size());
  return {bytes.substr(0, end), bytes.substr(std::min(end + border.size(), bytes.size()))};
}

/// In the working folder, which the campaign makes.
std::string saved(Bytes ending, Bytes bytes) {
  std::string path = strf("{}{}", getpid(), ending);
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

void fuzz_model(Bytes bytes) { import_model({exact_copy(bytes), "model", ""}, {}, {}); }

void fuzz_darknet(Bytes bytes) {
  const auto [cfg, weights] = two_files(bytes);
  import_model({exact_copy(cfg), "model", ""}, {.weights = saved(".weights", weights)}, {});
}

void fuzz_checkpoint(Bytes bytes) {
  const auto [index, data] = two_files(bytes);
  const std::string prefix = saved(".ckpt", "");
  // With no data it is of the first version, which is one file.
  data.empty() ? void(std::filesystem::remove(prefix + ".index")) : void(saved(".ckpt.index", ""));
  saved(".ckpt.data-00000-of-00001", "");
  const auto open = [index = index, data = data](const std::string& path) {
    return exact_copy(path.ends_with("00001") ? data : index);
  };
  tensorflow::Checkpoint checkpoint(prefix, open);
  for (const std::string& key : checkpoint.keys()) checkpoint.load(key);
}

/// Metadata and data, put under right checksums; or else a whole file.
void fuzz_plan(Bytes bytes) {
  const auto [metadata, data] = two_files(bytes);
  std::string file;
  Sections sections;
  sections.place(exact_copy(data));
  sections.write_file(metadata, [&](Bytes piece) { file += piece; });
  read_plan(exact_copy(looks_like_plan(bytes) ? bytes : file), "plan");
}

void fuzz_npy(Bytes bytes) {
  if (cli::looks_like_npy(bytes)) cli::read_npy(exact_copy(bytes)).converted(DType::f32);
}

void fuzz_npz(Bytes bytes) { cli::read_npz(saved(".npz", bytes)); }

void fuzz_timing_cache(Bytes bytes) {
  const std::string path = saved(".timings", bytes);
  bool warned = false;
  TimingCache(path, {.on_message = [&](Severity, const std::string&) { warned = true; }}).store("key", "value");
  ensure(warned || TimingCache(path, {}).find("key") == "value", "an entry was lost without a word");
}

}  // namespace
}  // namespace kiln

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace kiln;
  static const auto reader =
      std::map<std::string, void (*)(Bytes)>{
          {"onnx", fuzz_model}, {"tensorflow", fuzz_model}, {"darknet", fuzz_darknet}, {"checkpoint", fuzz_checkpoint},
          {"plan", fuzz_plan},  {"npy", fuzz_npy},          {"npz", fuzz_npz},         {"timings", fuzz_timing_cache}}
          .at(environment("KILN_READER"));
  try {
    reader({data, size});
  } catch (const Failure& failure) {
    if (failure.fault() == Fault::internal) throw;
  }
  return 0;
}
