// TensorRT's builder, over Kiln's. A network comes from the parser, in NvOnnxParser.h.
#pragma once

#include <array>
#include <deque>
#include <map>

#include "NvInferRuntime.h"

namespace nvinfer1 {

using BuilderFlags = uint32_t;
using NetworkDefinitionCreationFlags = uint32_t;

/// Only those that Kiln can honour are here, so any other fails to compile.
enum class BuilderFlag : int32_t { kFP16, kINT8, kBF16, kTF32, kDISABLE_TIMING_CACHE, kPREFER_PRECISION_CONSTRAINTS };
enum class NetworkDefinitionCreationFlag : int32_t { kEXPLICIT_BATCH, kSTRONGLY_TYPED };
enum class MemoryPoolType : int32_t { kWORKSPACE };
enum class ProfilingVerbosity : int32_t { kLAYER_NAMES_ONLY, kNONE, kDETAILED };

class ITensor {
 public:
  explicit ITensor(kiln_detail::Port port) : port_(std::move(port)), dims_(port_.dims) {}

  const char* getName() const noexcept { return port_.name.c_str(); }
  DataType getType() const noexcept { return port_.type.theirs; }
  Dims getDimensions() const noexcept { return dims_; }
  /// Of an input, it fixes open axes.
  void setDimensions(const Dims& dims) noexcept { dims_ = dims; }
  bool isNetworkInput() const noexcept { return port_.side == KILN_INPUT; }
  bool isNetworkOutput() const noexcept { return port_.side == KILN_OUTPUT; }

 private:
  friend class IBuilder;
  kiln_detail::Port port_;
  Dims dims_;
};

class INetworkDefinition : public kiln_detail::Object {
 public:
  int32_t getNbInputs() const noexcept { return static_cast<int32_t>(inputs_.size()); }
  int32_t getNbOutputs() const noexcept { return static_cast<int32_t>(outputs_.size()); }
  ITensor* getInput(int32_t index) const noexcept {
    return index >= 0 && index < getNbInputs() ? &inputs_[index] : nullptr;
  }
  ITensor* getOutput(int32_t index) const noexcept {
    return index >= 0 && index < getNbOutputs() ? &outputs_[index] : nullptr;
  }
  bool hasImplicitBatchDimension() const noexcept { return false; }

  /// For the parser. It takes the network over.
  void kiln_adopt(kiln_network* parsed) {
    std::shared_ptr<kiln_network> network(parsed, kiln_network_destroy);
    if (network_) throw std::runtime_error("the network holds a model already; create another");
    for (const kiln_detail::Port& port : kiln_detail::ports_of(parsed, kiln_network_port_count, kiln_network_port))
      (port.side == KILN_INPUT ? inputs_ : outputs_).emplace_back(port);
    network_ = std::move(network);
  }

 private:
  friend class IBuilder;
  std::shared_ptr<kiln_network> network_;
  mutable std::vector<ITensor> inputs_, outputs_;
};

class IOptimizationProfile {
 public:
  bool setDimensions(const char* name, OptProfileSelector which, const Dims& dims) noexcept {
    if (name == nullptr || dims.nbDims < 0 || dims.nbDims > Dims::MAX_DIMS) return false;
    if (std::any_of(dims.d, dims.d + dims.nbDims, [](Dims::Size size) { return size < 0; })) return false;
    const Range unset{{kiln_detail::no_dims(), kiln_detail::no_dims(), kiln_detail::no_dims()}};
    ranges_.emplace(name, unset).first->second[static_cast<size_t>(which)] = dims;
    return true;
  }
  Dims getDimensions(const char* name, OptProfileSelector which) const noexcept {
    const auto found = name != nullptr ? ranges_.find(name) : ranges_.end();
    return found != ranges_.end() ? found->second[static_cast<size_t>(which)] : kiln_detail::no_dims();
  }
  bool isValid() const noexcept {
    for (const auto& entry : ranges_) {
      const Range& range = entry.second;
      if (range[0].nbDims != range[1].nbDims || range[1].nbDims != range[2].nbDims) return false;
      for (int32_t axis = 0; axis < range[0].nbDims; ++axis) {
        if (range[0].d[axis] > range[1].d[axis] || range[1].d[axis] > range[2].d[axis]) return false;
      }
    }
    return true;
  }

 private:
  friend class IBuilder;
  using Range = std::array<Dims, 3>;
  std::map<std::string, Range> ranges_;
};

class IBuilderConfig : public kiln_detail::Object {
 public:
  void setFlags(BuilderFlags flags) noexcept { flags_ = flags; }
  BuilderFlags getFlags() const noexcept { return flags_; }
  void setFlag(BuilderFlag flag) noexcept { flags_ |= bit(flag); }
  void clearFlag(BuilderFlag flag) noexcept { flags_ &= ~bit(flag); }
  bool getFlag(BuilderFlag flag) const noexcept { return (flags_ & bit(flag)) != 0; }

  int32_t addOptimizationProfile(const IOptimizationProfile* profile) noexcept {
    if (profile == nullptr || !profile->isValid()) return -1;
    profiles_.push_back(profile);
    return getNbOptimizationProfiles() - 1;
  }
  int32_t getNbOptimizationProfiles() const noexcept { return static_cast<int32_t>(profiles_.size()); }

  void setBuilderOptimizationLevel(int32_t level) noexcept { level_ = level; }
  int32_t getBuilderOptimizationLevel() const noexcept { return level_; }

  void setMemoryPoolLimit(MemoryPoolType /*pool*/, size_t bytes) noexcept { workspace_ = bytes; }
  size_t getMemoryPoolLimit(MemoryPoolType /*pool*/) const noexcept { return workspace_; }
  void setMaxWorkspaceSize(size_t bytes) noexcept { workspace_ = bytes; }
  size_t getMaxWorkspaceSize() const noexcept { return workspace_; }

  // These change nothing.
  void setProfileStream(cudaStream_t /*stream*/) noexcept {}
  void setProfilingVerbosity(ProfilingVerbosity /*verbosity*/) noexcept {}

 private:
  friend class IBuilder;
  static BuilderFlags bit(BuilderFlag flag) { return 1U << static_cast<uint32_t>(flag); }

  kiln_detail::Words words() const {
    kiln_detail::Words words;
    words.add("device", kiln_detail::current_device());
    words.add("precision", getFlag(BuilderFlag::kFP16)   ? "fp16"
                           : getFlag(BuilderFlag::kBF16) ? "bf16"
                           : getFlag(BuilderFlag::kTF32) ? "tf32"
                                                         : "fp32");
    words.add("effort", level_ <= 0 ? "0" : level_ < 3 ? "1" : level_ == 3 ? "2" : "3");
    if (getFlag(BuilderFlag::kDISABLE_TIMING_CACHE)) words.add("timing-cache", "");
    // The option takes neither 0 nor sizes that only stand for "any".
    if (workspace_ < uint64_t{1} << 60) words.add("scratch-limit", std::to_string(workspace_ > 0 ? workspace_ : 1));
    return words;
  }

  BuilderFlags flags_ = bit(BuilderFlag::kTF32);
  int32_t level_ = 3;
  size_t workspace_ = SIZE_MAX;
  std::vector<const IOptimizationProfile*> profiles_;
};

class IBuilder : public kiln_detail::Object {
 public:
  explicit IBuilder(ILogger& logger) : logger_(logger) {}

  INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags /*flags*/) noexcept {
    return new (std::nothrow) INetworkDefinition;
  }
  IBuilderConfig* createBuilderConfig() noexcept { return new (std::nothrow) IBuilderConfig; }
  /// The builder keeps it.
  IOptimizationProfile* createOptimizationProfile() noexcept {
    profiles_.emplace_back();
    return &profiles_.back();
  }

  IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept {
    return kiln_detail::attempt<IHostMemory*>(logger_, nullptr,
                                              [&] { return kiln_detail::make<IHostMemory>(*built(network, config)); });
  }
  ICudaEngine* buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept {
    return kiln_detail::attempt<ICudaEngine*>(
        logger_, nullptr, [&] { return kiln_detail::make<ICudaEngine>(built(network, config), logger_); });
  }

  // Every GPU that Kiln runs on has these.
  bool platformHasFastFp16() const noexcept { return true; }
  bool platformHasFastInt8() const noexcept { return true; }
  bool platformHasTf32() const noexcept { return true; }
  int32_t getNbDLACores() const noexcept { return 0; }
  /// As in TensorRT, it means nothing to a network with an explicit batch.
  void setMaxBatchSize(int32_t /*size*/) noexcept {}
  ILogger* getLogger() const noexcept { return &logger_; }
  IPluginRegistry& getPluginRegistry() noexcept { return *::getPluginRegistry(); }

 private:
  static std::string joined(const std::vector<int64_t>& sizes, const char* separator) {
    std::string text;
    for (const int64_t size : sizes) text += (text.empty() ? "" : separator) + std::to_string(size);
    return text;
  }

  /// Adds the least, usual and greatest size of each named axis.
  static void add_ranges(const ITensor& input, const IOptimizationProfile::Range* range,
                         std::map<std::string, std::vector<int64_t>>& dims) {
    const kiln_detail::Port& port = input.port_;
    if (input.dims_.nbDims != port.dims.nbDims || (range != nullptr && (*range)[0].nbDims != port.dims.nbDims))
      throw std::runtime_error("input " + port.name + " has " + std::to_string(port.dims.nbDims) +
                               " axes; give as many");
    for (int32_t axis = 0; axis < port.dims.nbDims; ++axis) {
      std::vector<int64_t> sizes(3, input.dims_.d[axis]);
      for (size_t which = 0; range != nullptr && which < sizes.size(); ++which) sizes[which] = (*range)[which].d[axis];
      if (sizes[0] < 0) continue;
      const std::string place =
          "axis " + std::to_string(axis) + " of input " + port.name + " is given " + joined(sizes, ", ");
      for (const int64_t fixed : {port.dims.d[axis], input.dims_.d[axis]}) {
        if (fixed >= 0 && sizes != std::vector<int64_t>(3, fixed))
          throw std::runtime_error(place + ", but is fixed at " + std::to_string(fixed));
      }
      if (port.dims.d[axis] < 0 && dims.emplace(port.dim_names[axis], sizes).first->second != sizes)
        throw std::runtime_error(place + ", but another axis named " + port.dim_names[axis] + " is given other sizes");
    }
  }

  std::shared_ptr<kiln_plan> built(const INetworkDefinition& network, const IBuilderConfig& config) const {
    if (!network.network_) throw std::runtime_error("the network is empty; parse a model into it");
    if (config.profiles_.size() > 1)
      throw std::runtime_error("Kiln takes one optimization profile; give one that spans all sizes");
    if (config.getFlag(BuilderFlag::kINT8)) {
      logger_.log(ILogger::Severity::kWARNING,
                  "only what the model has quantised runs in INT8; for more, see `kiln build --calibrate`");
    }
    auto ranges = config.profiles_.empty() ? IOptimizationProfile().ranges_ : config.profiles_[0]->ranges_;
    std::map<std::string, std::vector<int64_t>> dims;
    for (const ITensor& input : network.inputs_) {
      const auto found = ranges.find(input.getName());
      add_ranges(input, found != ranges.end() ? &found->second : nullptr, dims);
      ranges.erase(input.getName());
    }
    if (!ranges.empty()) throw std::runtime_error("the profile names " + ranges.begin()->first + ", which is no input");
    kiln_detail::Words words = config.words();
    for (const auto& dim : dims) words.add("dim", dim.first + "=" + joined(dim.second, ":"));

    const kiln_logger log = kiln_detail::logging_to(logger_);
    kiln_plan* plan = nullptr;
    kiln_detail::check(kiln_build(network.network_.get(), words.list(), &log, &plan));
    return {plan, kiln_plan_destroy};
  }

  ILogger& logger_;
  std::deque<IOptimizationProfile> profiles_;
};

inline IBuilder* createInferBuilder(ILogger& logger) noexcept { return new (std::nothrow) IBuilder(logger); }

}  // namespace nvinfer1
