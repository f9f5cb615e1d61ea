// A program in the manner of TensorRT 10, with tensors by name and a plugin. Nothing in it is Kiln's.
//   tensors build MODEL.onnx PLAN
//   tensors run PLAN BATCH IN.raw OUT.raw
#include <NvInfer.h>
#include <NvOnnxParser.h>
#include <cuda_runtime_api.h>

#include <cstring>
#include <fstream>
#include <functional>
#include <iostream>
#include <iterator>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

using namespace nvinfer1;

static size_t float_bytes(const Dims& dims) {
  return std::accumulate(dims.d, dims.d + dims.nbDims, sizeof(float), std::multiplies<size_t>());
}

/// Repeats its input along the first axis. It goes through the workspace only to show one.
class Repeat : public IPluginV2DynamicExt {
 public:
  explicit Repeat(int32_t times) : times_(times) {}

  DimsExprs getOutputDimensions(int32_t, const DimsExprs* inputs, int32_t, IExprBuilder& builder) noexcept override {
    DimsExprs output = inputs[0];
    output.d[0] = builder.operation(DimensionOperation::kPROD, *output.d[0], *builder.constant(times_));
    return output;
  }
  DataType getOutputDataType(int32_t, const DataType* types, int32_t) const noexcept override { return types[0]; }
  bool supportsFormatCombination(int32_t at, const PluginTensorDesc* tensors, int32_t, int32_t) noexcept override {
    return tensors[at].type == DataType::kFLOAT && tensors[at].format == TensorFormat::kLINEAR;
  }
  void configurePlugin(const DynamicPluginTensorDesc* in, int32_t, const DynamicPluginTensorDesc*,
                       int32_t) noexcept override {
    bytes_ = float_bytes(in[0].desc.dims);
  }
  size_t getWorkspaceSize(const PluginTensorDesc* in, int32_t, const PluginTensorDesc*,
                          int32_t) const noexcept override {
    return float_bytes(in[0].dims);
  }
  int32_t enqueue(const PluginTensorDesc*, const PluginTensorDesc*, const void* const* inputs, void* const* outputs,
                  void* workspace, cudaStream_t stream) noexcept override {
    cudaMemcpyAsync(workspace, inputs[0], bytes_, cudaMemcpyDeviceToDevice, stream);
    for (int32_t i = 0; i < times_; ++i)
      cudaMemcpyAsync(static_cast<char*>(outputs[0]) + i * bytes_, workspace, bytes_, cudaMemcpyDeviceToDevice, stream);
    return cudaGetLastError();
  }

  const char* getPluginType() const noexcept override { return "Repeat"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  int32_t getNbOutputs() const noexcept override { return 1; }
  int32_t initialize() noexcept override { return 0; }
  void terminate() noexcept override {}
  size_t getSerializationSize() const noexcept override { return sizeof times_; }
  void serialize(void* buffer) const noexcept override { std::memcpy(buffer, &times_, sizeof times_); }
  void destroy() noexcept override { delete this; }
  IPluginV2DynamicExt* clone() const noexcept override { return new (std::nothrow) Repeat(times_); }
  void setPluginNamespace(const char*) noexcept override {}
  const char* getPluginNamespace() const noexcept override { return ""; }

 private:
  int32_t times_;
  size_t bytes_ = 0;
};

class RepeatCreator : public IPluginCreator {
 public:
  const char* getPluginName() const noexcept override { return "Repeat"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &fields_; }
  IPluginV2* createPlugin(const char* name, const PluginFieldCollection* given) noexcept override {
    return given->nbFields == 1 ? deserializePlugin(name, given->fields[0].data, sizeof(int32_t)) : nullptr;
  }
  IPluginV2* deserializePlugin(const char*, const void* data, size_t) noexcept override {
    return new (std::nothrow) Repeat(*static_cast<const int32_t*>(data));
  }
  void setPluginNamespace(const char*) noexcept override {}
  const char* getPluginNamespace() const noexcept override { return ""; }

 private:
  PluginField times_{"times", nullptr, PluginFieldType::kINT32, 1};
  PluginFieldCollection fields_{1, &times_};
};

REGISTER_TENSORRT_PLUGIN(RepeatCreator);

class Console : public ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) std::cerr << message << '\n';
  }
};

static std::vector<char> contents(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

static bool build_plan(const std::string& model, const std::string& path, ILogger& logger) {
  const std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
  const std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(0));
  const std::unique_ptr<nvonnxparser::IParser> parser(nvonnxparser::createParser(*network, logger));
  const std::vector<char> bytes = contents(model);
  if (!parser->parse(bytes.data(), bytes.size())) return false;

  const std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());
  config->setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, 1 << 28);
  if (builder->platformHasFastFp16()) config->setFlag(BuilderFlag::kFP16);
  IOptimizationProfile* profile = builder->createOptimizationProfile();
  Dims dims = network->getInput(0)->getDimensions();
  for (const auto& size : {std::make_pair(OptProfileSelector::kMIN, 1), std::make_pair(OptProfileSelector::kOPT, 2),
                           std::make_pair(OptProfileSelector::kMAX, 8)}) {
    dims.d[0] = size.second;
    profile->setDimensions(network->getInput(0)->getName(), size.first, dims);
  }
  config->addOptimizationProfile(profile);
  const std::unique_ptr<IHostMemory> plan(builder->buildSerializedNetwork(*network, *config));
  return plan && std::ofstream(path, std::ios::binary).write(static_cast<const char*>(plan->data()), plan->size());
}

static bool run_plan(const std::string& path, int batch, const std::string& from, const std::string& to,
                     ILogger& logger) {
  const std::vector<char> plan = contents(path), input = contents(from);
  const std::unique_ptr<IRuntime> runtime(createInferRuntime(logger));
  const std::unique_ptr<ICudaEngine> engine(runtime->deserializeCudaEngine(plan.data(), plan.size()));
  if (!engine || engine->getNbIOTensors() != 2) return false;
  const std::unique_ptr<IExecutionContext> context(engine->createExecutionContext());
  const char* names[] = {engine->getIOTensorName(0), engine->getIOTensorName(1)};
  Dims dims = engine->getTensorShape(names[0]);
  dims.d[0] = batch;
  if (!context->setInputShape(names[0], dims) || input.size() != float_bytes(dims)) return false;

  void* buffers[2];
  for (int i = 0; i < 2; ++i) {
    cudaMalloc(&buffers[i], float_bytes(context->getTensorShape(names[i])));
    context->setTensorAddress(names[i], buffers[i]);
  }
  std::vector<char> output(float_bytes(context->getTensorShape(names[1])));
  cudaMemcpy(buffers[0], input.data(), input.size(), cudaMemcpyHostToDevice);
  const bool ran = context->executeV2(buffers) && context->enqueueV3(nullptr);  // Either would do.
  cudaMemcpy(output.data(), buffers[1], output.size(), cudaMemcpyDeviceToHost);
  for (void* buffer : buffers) cudaFree(buffer);
  return ran && std::ofstream(to, std::ios::binary).write(output.data(), output.size());
}

int main(int argc, char** argv) {
  Console logger;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (argc == 4 && words[0] == "build") return build_plan(words[1], words[2], logger) ? 0 : 1;
  if (argc == 6 && words[0] == "run")
    return run_plan(words[1], std::stoi(words[2]), words[3], words[4], logger) ? 0 : 1;
  return 2;
}
