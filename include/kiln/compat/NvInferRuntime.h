// TensorRT's runtime, engine and context, over Kiln's.
#pragma once

#include <algorithm>

#include "NvInferPlugin.h"
#include "NvInferRuntimeCommon.h"

namespace nvinfer1 {

class IHostMemory : public kiln_detail::Object {
 public:
  explicit IHostMemory(const kiln_plan& plan) {
    size_t bytes = 0;
    kiln_detail::check(kiln_plan_to_bytes(&plan, nullptr, 0, &bytes));
    bytes_.resize(bytes);
    kiln_detail::check(kiln_plan_to_bytes(&plan, bytes_.data(), bytes, &bytes));
  }
  void* data() const noexcept { return const_cast<char*>(bytes_.data()); }
  size_t size() const noexcept { return bytes_.size(); }
  DataType type() const noexcept { return DataType::kINT8; }

 private:
  std::vector<char> bytes_;
};

class IExecutionContext;

class ICudaEngine : public kiln_detail::Object {
 public:
  ICudaEngine(std::shared_ptr<kiln_plan> plan, ILogger& logger) : plan_(std::move(plan)), logger_(logger) {
    const kiln_logger log = kiln_detail::logging_to(logger);
    kiln_engine* engine = nullptr;
    kiln_detail::check(kiln_engine_create(
        plan_.get(), kiln_detail::Words().add("device", kiln_detail::current_device()).list(), &log, &engine));
    engine_.reset(engine, kiln_engine_destroy);
    ports_ = kiln_detail::ports_of(engine, kiln_engine_port_count, kiln_engine_port);
  }

  IExecutionContext* createExecutionContext() noexcept;
  IHostMemory* serialize() const noexcept {
    return kiln_detail::attempt<IHostMemory*>(logger_, nullptr, [&] { return kiln_detail::make<IHostMemory>(*plan_); });
  }
  int32_t getNbOptimizationProfiles() const noexcept { return 1; }
  bool hasImplicitBatchDimension() const noexcept { return false; }

  int32_t getNbIOTensors() const noexcept { return static_cast<int32_t>(ports_.size()); }
  const char* getIOTensorName(int32_t index) const noexcept {
    return index >= 0 && index < getNbIOTensors() ? ports_[index].name.c_str() : nullptr;
  }
  TensorIOMode getTensorIOMode(const char* name) const noexcept {
    const int32_t index = index_of(name);
    if (index < 0) return TensorIOMode::kNONE;
    return ports_[index].side == KILN_INPUT ? TensorIOMode::kINPUT : TensorIOMode::kOUTPUT;
  }
  Dims getTensorShape(const char* name) const noexcept {
    return kiln_detail::attempt(logger_, kiln_detail::no_dims(), [&] { return port(name).dims; });
  }
  DataType getTensorDataType(const char* name) const noexcept {
    return kiln_detail::attempt(logger_, DataType::kFLOAT, [&] { return port(name).type.theirs; });
  }
  TensorFormat getTensorFormat(const char* /*name*/, int32_t /*profile*/ = 0) const noexcept {
    return TensorFormat::kLINEAR;
  }
  Dims getProfileShape(const char* name, int32_t /*profile*/, OptProfileSelector which) const noexcept {
    return kiln_detail::attempt(logger_, kiln_detail::no_dims(), [&] {
      Dims dims = port(name).dims;
      for (int32_t axis = 0; axis < dims.nbDims; ++axis) {
        if (dims.d[axis] >= 0) continue;
        int64_t sizes[3];
        kiln_detail::check(
            kiln_engine_dim(engine_.get(), port(name).dim_names[axis].c_str(), sizes, sizes + 1, sizes + 2));
        dims.d[axis] = static_cast<Dims::Size>(sizes[static_cast<int>(which)]);
      }
      return dims;
    });
  }

  // TensorRT 8's bindings.
  int32_t getNbBindings() const noexcept { return suits_bindings() ? getNbIOTensors() : 0; }
  int32_t getBindingIndex(const char* name) const noexcept { return suits_bindings() ? index_of(name) : -1; }
  const char* getBindingName(int32_t index) const noexcept { return getIOTensorName(index); }
  bool bindingIsInput(int32_t index) const noexcept {
    return getTensorIOMode(getIOTensorName(index)) == TensorIOMode::kINPUT;
  }
  Dims getBindingDimensions(int32_t index) const noexcept { return getTensorShape(getIOTensorName(index)); }
  DataType getBindingDataType(int32_t index) const noexcept { return getTensorDataType(getIOTensorName(index)); }
  Dims getProfileDimensions(int32_t index, int32_t profile, OptProfileSelector which) const noexcept {
    return getProfileShape(getIOTensorName(index), profile, which);
  }
  int32_t getMaxBatchSize() const noexcept { return 1; }

 private:
  friend class IExecutionContext;

  int32_t index_of(const char* name) const {
    for (int32_t index = 0; name != nullptr && index < getNbIOTensors(); ++index) {
      if (ports_[index].name == name) return index;
    }
    return -1;
  }

  const kiln_detail::Port& port(const char* name) const {
    if (name == nullptr) throw std::runtime_error("the engine has no tensor with that index");
    if (index_of(name) < 0) throw std::runtime_error(std::string("the engine has no tensor named ") + name);
    return ports_[index_of(name)];
  }

  /// A program for TensorRT 8 would give such a tensor half the bytes that it needs.
  bool suits_bindings() const noexcept {
    const auto is_wide = [](const kiln_detail::Port& each) { return each.type.ours == KILN_I64; };
    if (std::none_of(ports_.begin(), ports_.end(), is_wide)) return true;
    logger_.log(ILogger::Severity::kERROR,
                "the engine has 64-bit indices, which TensorRT 8 passes in 32 bits; build it from a program compiled "
                "with -DKILN_TENSORRT_MAJOR=8, or with `kiln build --index-type i32`");
    return false;
  }

  std::shared_ptr<kiln_plan> plan_;
  std::shared_ptr<kiln_engine> engine_;
  std::vector<kiln_detail::Port> ports_;
  ILogger& logger_;
};

class IExecutionContext : public kiln_detail::Object {
 public:
  explicit IExecutionContext(const ICudaEngine& engine) : engine_(engine), addresses_(engine.ports_.size()) {
    kiln_context* context = nullptr;
    kiln_detail::check(kiln_context_create(engine.engine_.get(), &context));
    context_.reset(context, kiln_context_destroy);
  }

  const ICudaEngine& getEngine() const noexcept { return engine_; }
  bool setOptimizationProfileAsync(int32_t profile, cudaStream_t /*stream*/) noexcept { return profile == 0; }
  int32_t getOptimizationProfile() const noexcept { return 0; }

  bool setInputShape(const char* name, const Dims& dims) noexcept {
    return succeeds([&] {
      const kiln_detail::Port& port = engine_.port(name);
      if (port.side != KILN_INPUT) throw std::runtime_error(port.name + " is an output, whose shape cannot be set");
      const std::vector<int64_t> sizes = kiln_detail::sizes_of(dims);
      kiln_detail::check(kiln_context_set_shape(context_.get(), port.index, sizes.data(), sizes.size()));
    });
  }
  /// A size that is not known yet is -1.
  Dims getTensorShape(const char* name) const noexcept {
    return kiln_detail::attempt(engine_.logger_, kiln_detail::no_dims(), [&] {
      const kiln_detail::Port& port = engine_.port(name);
      Dims dims = port.dims;
      find_shape(port, dims);
      return dims;
    });
  }
  bool allInputDimensionsSpecified() const noexcept {
    return std::all_of(engine_.ports_.begin(), engine_.ports_.end(), [&](const kiln_detail::Port& port) {
      Dims dims{};
      return port.side != KILN_INPUT || find_shape(port, dims) == KILN_OK;
    });
  }
  bool allInputShapesSpecified() const noexcept { return true; }

  bool setTensorAddress(const char* name, void* data) noexcept {
    return succeeds([&] { addresses_[&engine_.port(name) - engine_.ports_.data()] = data; });
  }
  bool setInputTensorAddress(const char* name, const void* data) noexcept {
    return setTensorAddress(name, const_cast<void*>(data));
  }
  bool setOutputTensorAddress(const char* name, void* data) noexcept { return setTensorAddress(name, data); }
  const void* getTensorAddress(const char* name) const noexcept {
    const int32_t index = engine_.index_of(name);
    return index >= 0 ? addresses_[index] : nullptr;
  }

  bool enqueueV3(cudaStream_t stream) noexcept {
    return succeeds([&] { start(addresses_.data(), stream); });
  }
  /// On the default stream, so that it follows the copies that fill the inputs.
  bool executeV2(void* const* bindings) noexcept {
    return succeeds([&] {
      start(bindings, nullptr);
      kiln_detail::check(kiln_context_wait(context_.get()));
    });
  }

  // TensorRT 8's bindings.
  bool setOptimizationProfile(int32_t profile) noexcept { return profile == 0; }
  bool setBindingDimensions(int32_t index, const Dims& dims) noexcept {
    return engine_.suits_bindings() && setInputShape(engine_.getIOTensorName(index), dims);
  }
  Dims getBindingDimensions(int32_t index) const noexcept { return getTensorShape(engine_.getIOTensorName(index)); }
  /// `inputs_read` is recorded once the whole run has ended.
  bool enqueueV2(void* const* bindings, cudaStream_t stream, cudaEvent_t* inputs_read) noexcept {
    return engine_.suits_bindings() && succeeds([&] { start(bindings, stream); }) &&
           (inputs_read == nullptr || cudaEventRecord(*inputs_read, stream) == cudaSuccess);
  }

 private:
  template <class Work>
  bool succeeds(const Work& work) const {
    return kiln_detail::attempt(engine_.logger_, false, [&] { return work(), true; });
  }

  kiln_status find_shape(const kiln_detail::Port& port, Dims& dims) const {
    const int64_t* shape = nullptr;
    size_t rank = 0;
    const kiln_status status = kiln_context_shape(context_.get(), port.side, port.index, &shape, &rank);
    if (status == KILN_OK) dims = kiln_detail::dims_of(shape, static_cast<int64_t>(rank));
    return status;
  }

  void start(void* const* addresses, cudaStream_t stream) {
    if (addresses == nullptr) throw std::runtime_error("the bindings are null");
    for (const kiln_detail::Port& port : engine_.ports_) {
      void* data = *addresses++;
      Dims dims{};
      kiln_detail::check(find_shape(port, dims));
      size_t bytes = port.type.bytes;
      for (int32_t axis = 0; axis < dims.nbDims; ++axis) bytes *= static_cast<size_t>(dims.d[axis]);
      if (data == nullptr && bytes > 0) throw std::runtime_error(port.name + " has no address; set it before the run");
      kiln_detail::check(port.side == KILN_INPUT ? kiln_context_bind_input(context_.get(), port.index, data, bytes)
                                                 : kiln_context_bind_output(context_.get(), port.index, data, bytes));
    }
    kiln_detail::check(kiln_context_enqueue(context_.get(), stream));
  }

  const ICudaEngine& engine_;
  std::shared_ptr<kiln_context> context_;
  std::vector<void*> addresses_;
};

inline IExecutionContext* ICudaEngine::createExecutionContext() noexcept {
  return kiln_detail::attempt<IExecutionContext*>(logger_, nullptr,
                                                  [&] { return kiln_detail::make<IExecutionContext>(*this); });
}

class IRuntime : public kiln_detail::Object {
 public:
  explicit IRuntime(ILogger& logger) : logger_(logger) {}

  ICudaEngine* deserializeCudaEngine(const void* data, size_t bytes, std::nullptr_t /*factory*/ = nullptr) noexcept {
    return kiln_detail::attempt<ICudaEngine*>(logger_, nullptr, [&] {
      kiln_plan* plan = nullptr;
      kiln_detail::check(kiln_plan_from_bytes(data, bytes, &plan));
      return kiln_detail::make<ICudaEngine>(std::shared_ptr<kiln_plan>(plan, kiln_plan_destroy), logger_);
    });
  }
  int32_t getNbDLACores() const noexcept { return 0; }
  ILogger* getLogger() const noexcept { return &logger_; }
  IPluginRegistry& getPluginRegistry() noexcept { return *::getPluginRegistry(); }

 private:
  ILogger& logger_;
};

inline IRuntime* createInferRuntime(ILogger& logger) noexcept { return new (std::nothrow) IRuntime(logger); }

}  // namespace nvinfer1
