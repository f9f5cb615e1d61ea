// TensorRT's parser, over Kiln's importers.
#pragma once

#include "NvInfer.h"

namespace nvonnxparser {

enum class ErrorCode : int { kSUCCESS, kINTERNAL_ERROR, kMEM_ALLOC_FAILED, kMODEL_DESERIALIZE_FAILED };

/// Its text names the file and the node.
class IParserError {
 public:
  explicit IParserError(std::string text) : text_(std::move(text)) {}
  ErrorCode code() const noexcept { return ErrorCode::kMODEL_DESERIALIZE_FAILED; }
  const char* desc() const noexcept { return text_.c_str(); }
  const char* file() const noexcept { return ""; }
  const char* func() const noexcept { return ""; }
  int line() const noexcept { return 0; }
  int node() const noexcept { return -1; }

 private:
  std::string text_;
};

class IParser : public nvinfer1::kiln_detail::Object {
 public:
  IParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) : network_(network), logger_(logger) {}

  bool parseFromFile(const char* path, int /*verbosity*/) noexcept {
    return load([&](const char* const* options, const kiln_logger* log, kiln_network** network) {
      return kiln_network_load(path, options, log, network);
    });
  }
  /// With a `path`, the model is read from there, since weights may lie beside it.
  bool parse(const void* data, size_t bytes, const char* path = nullptr) noexcept {
    if (path != nullptr && *path != 0) return parseFromFile(path, 0);
    return load([&](const char* const* options, const kiln_logger* log, kiln_network** network) {
      return kiln_network_from_bytes(data, bytes, options, log, network);
    });
  }

  int getNbErrors() const noexcept { return static_cast<int>(errors_.size()); }
  const IParserError* getError(int index) const noexcept {
    return index >= 0 && index < getNbErrors() ? &errors_[index] : nullptr;
  }
  void clearErrors() noexcept { errors_.clear(); }

 private:
  template <class Load>
  bool load(const Load& read) {
    try {
      nvinfer1::kiln_detail::Words words;
      words.add("index-type", KILN_TENSORRT_MAJOR < 10 ? "i32" : "model");
      const kiln_logger log = nvinfer1::kiln_detail::logging_to(logger_);
      kiln_network* parsed = nullptr;
      nvinfer1::kiln_detail::check(read(words.list(), &log, &parsed));
      network_.kiln_adopt(parsed);
      return true;
    } catch (const std::exception& error) {
      errors_.emplace_back(error.what());
      logger_.log(nvinfer1::ILogger::Severity::kERROR, error.what());
      return false;
    }
  }

  nvinfer1::INetworkDefinition& network_;
  nvinfer1::ILogger& logger_;
  std::deque<IParserError> errors_;
};

inline IParser* createParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) noexcept {
  return new (std::nothrow) IParser(network, logger);
}

}  // namespace nvonnxparser
