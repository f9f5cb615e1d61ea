// A program in the manner of TensorRT 8, with bindings by index. Nothing in it is Kiln's.
//   bindings MODEL.onnx BATCH IN.raw OUT.raw
#include <NvInfer.h>
#include <NvOnnxParser.h>
#include <cuda_runtime_api.h>

#include <fstream>
#include <iostream>
#include <string>
#include <vector>

using namespace nvinfer1;

class Logger : public ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) std::cerr << message << '\n';
  }
};

static IHostMemory* build(const char* model, Logger& logger) {
  IBuilder* builder = createInferBuilder(logger);
  INetworkDefinition* network =
      builder->createNetworkV2(1U << static_cast<int>(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH));
  nvonnxparser::IParser* parser = nvonnxparser::createParser(*network, logger);
  IBuilderConfig* config = builder->createBuilderConfig();
  IHostMemory* plan = nullptr;
  if (parser->parseFromFile(model, static_cast<int>(ILogger::Severity::kWARNING))) {
    IOptimizationProfile* profile = builder->createOptimizationProfile();
    const ITensor* input = network->getInput(0);
    Dims dims = input->getDimensions();
    dims.d[0] = 1;
    profile->setDimensions(input->getName(), OptProfileSelector::kMIN, dims);
    profile->setDimensions(input->getName(), OptProfileSelector::kOPT, dims);
    dims.d[0] = 8;
    profile->setDimensions(input->getName(), OptProfileSelector::kMAX, dims);
    config->addOptimizationProfile(profile);
    config->setMaxWorkspaceSize(1 << 28);
    config->clearFlag(BuilderFlag::kTF32);
    plan = builder->buildSerializedNetwork(*network, *config);
  }
  config->destroy();
  parser->destroy();
  network->destroy();
  builder->destroy();
  return plan;
}

/// Of floats, or of 32-bit integers.
static size_t bytes_of(const Dims& dims) {
  size_t bytes = 4;
  for (int axis = 0; axis < dims.nbDims; ++axis) bytes *= dims.d[axis];
  return bytes;
}

static bool infer(ICudaEngine& engine, IExecutionContext& context, int batch, const char* from, const char* to) {
  if (engine.getNbBindings() != 2 || !engine.bindingIsInput(0)) return false;
  Dims dims = engine.getBindingDimensions(0);
  dims.d[0] = batch;
  if (!context.setBindingDimensions(0, dims) || !context.allInputDimensionsSpecified()) return false;
  std::vector<char> input(bytes_of(dims)), output(bytes_of(context.getBindingDimensions(1)));
  if (!std::ifstream(from, std::ios::binary).read(input.data(), input.size())) return false;

  void* buffers[2];
  cudaMalloc(&buffers[0], bytes_of(engine.getProfileDimensions(0, 0, OptProfileSelector::kMAX)));
  cudaMalloc(&buffers[1], output.size());
  cudaStream_t stream = nullptr;
  cudaStreamCreate(&stream);
  cudaMemcpyAsync(buffers[0], input.data(), input.size(), cudaMemcpyHostToDevice, stream);
  const bool ran = context.enqueueV2(buffers, stream, nullptr);
  cudaMemcpyAsync(output.data(), buffers[1], output.size(), cudaMemcpyDeviceToHost, stream);
  cudaStreamSynchronize(stream);
  cudaStreamDestroy(stream);
  for (void* buffer : buffers) cudaFree(buffer);
  return ran && std::ofstream(to, std::ios::binary).write(output.data(), output.size());
}

int main(int argc, char** argv) {
  Logger logger;
  IHostMemory* plan = argc == 5 ? build(argv[1], logger) : nullptr;
  if (plan == nullptr) return 1;
  IRuntime* runtime = createInferRuntime(logger);
  ICudaEngine* engine = runtime->deserializeCudaEngine(plan->data(), plan->size(), nullptr);
  plan->destroy();
  if (engine == nullptr) return 1;
  IExecutionContext* context = engine->createExecutionContext();
  const bool done = infer(*engine, *context, std::stoi(argv[2]), argv[3], argv[4]);
  context->destroy();
  engine->destroy();
  runtime->destroy();
  return done ? 0 : 1;
}
