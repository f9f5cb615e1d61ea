// TensorRT's basic types, and what the other stand-ins share.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "NvInferVersion.h"
#include "kiln/kiln.h"

namespace nvinfer1 {

using AsciiChar = char;

enum class DataType : int32_t { kFLOAT, kHALF, kINT8, kINT32, kBOOL, kUINT8, kFP8, kBF16, kINT64 };
enum class TensorFormat : int32_t { kLINEAR, kCHW2, kHWC8, kCHW4, kCHW16, kCHW32, kDHWC8, kCDHW32, kHWC };
enum class TensorIOMode : int32_t { kNONE, kINPUT, kOUTPUT };
enum class OptProfileSelector : int32_t { kMIN, kOPT, kMAX };

class Dims {
 public:
#if KILN_TENSORRT_MAJOR < 10
  using Size = int32_t;
#else
  using Size = int64_t;
#endif
  enum : int32_t { MAX_DIMS = 8 };
  int32_t nbDims;
  Size d[MAX_DIMS];
};

class Dims2 : public Dims {
 public:
  Dims2(Size a = 0, Size b = 0) : Dims{2, {a, b}} {}
};

class Dims3 : public Dims {
 public:
  Dims3(Size a = 0, Size b = 0, Size c = 0) : Dims{3, {a, b, c}} {}
};

class Dims4 : public Dims {
 public:
  Dims4(Size a = 0, Size b = 0, Size c = 0, Size e = 0) : Dims{4, {a, b, c, e}} {}
};

class ILogger {
 public:
  enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };
  virtual ~ILogger() = default;
  virtual void log(Severity severity, const AsciiChar* message) noexcept = 0;
};

namespace kiln_detail {

/// Ends its life with `delete`, or with TensorRT 8's `destroy`.
class Object {
 public:
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;
  void destroy() noexcept { delete this; }
};

inline void check(kiln_status status) {
  if (status != KILN_OK) throw std::runtime_error(kiln_last_error());
}

/// TensorRT reports a failure to the logger, and returns null or false.
template <class Result, class Work>
Result attempt(ILogger& logger, Result on_failure, const Work& work) noexcept {
  try {
    return work();
  } catch (const std::exception& error) {
    logger.log(ILogger::Severity::kERROR, error.what());
    return on_failure;
  }
}

/// For the caller to delete. It may throw, so it belongs in an `attempt`.
template <class Made, class... Arguments>
Made* make(Arguments&&... arguments) {
  return new Made(std::forward<Arguments>(arguments)...);
}

inline kiln_logger logging_to(ILogger& logger) {
  const auto pass_on = [](void* user, kiln_severity severity, const char* message) {
    static_cast<ILogger*>(user)->log(static_cast<ILogger::Severity>(severity + 1), message);
  };
  return {sizeof(kiln_logger), &logger, pass_on, nullptr};
}

/// Options for the C ABI.
class Words {
 public:
  Words& add(const std::string& name, const std::string& value) {
    texts_.insert(texts_.end(), {name, value});
    return *this;
  }
  const char* const* list() {
    pointers_.clear();
    for (const std::string& text : texts_) pointers_.push_back(text.c_str());
    pointers_.push_back(nullptr);
    return pointers_.data();
  }

 private:
  std::vector<std::string> texts_;
  std::vector<const char*> pointers_;
};

/// The thread's current GPU. Where there is none, no buffer can be a GPU's, so the CPU serves.
inline std::string current_device() {
  int number = 0;
  return cudaGetDevice(&number) == cudaSuccess ? "cuda:" + std::to_string(number) : "cpu";
}

inline Dims no_dims() { return Dims{-1, {}}; }

inline Dims dims_of(const int64_t* shape, int64_t rank) {
  if (rank > Dims::MAX_DIMS) throw std::runtime_error("a tensor has more axes than Dims can hold");
  Dims dims{static_cast<int32_t>(rank), {}};
  for (int64_t axis = 0; axis < rank; ++axis) dims.d[axis] = static_cast<Dims::Size>(shape[axis]);
  return dims;
}

inline std::vector<int64_t> sizes_of(const Dims& dims) {
  if (dims.nbDims < 0 || dims.nbDims > Dims::MAX_DIMS) throw std::runtime_error("nbDims is not from 0 to 8");
  return {dims.d, dims.d + dims.nbDims};
}

struct ElementType {
  DataType theirs;
  kiln_dtype ours;
  size_t bytes;
};

template <class Is>
ElementType element_type(const Is& is_wanted) {
  static const ElementType all[] = {{DataType::kFLOAT, KILN_F32, 4}, {DataType::kHALF, KILN_F16, 2},
                                    {DataType::kINT8, KILN_I8, 1},   {DataType::kINT32, KILN_I32, 4},
                                    {DataType::kBOOL, KILN_BOOL, 1}, {DataType::kUINT8, KILN_U8, 1},
                                    {DataType::kBF16, KILN_BF16, 2}, {DataType::kINT64, KILN_I64, 8}};
  for (const ElementType& type : all) {
    if (is_wanted(type)) return type;
  }
  throw std::runtime_error("a tensor has a type that Kiln and TensorRT do not share; cast it in the model");
}

inline ElementType element_type(kiln_dtype dtype) {
  return element_type([dtype](const ElementType& type) { return type.ours == dtype; });
}

inline ElementType element_type(DataType dtype) {
  return element_type([dtype](const ElementType& type) { return type.theirs == dtype; });
}

/// An input or an output.
struct Port {
  Port(kiln_side its_side, size_t its_index, const kiln_port& port)
      : name(port.name),
        side(its_side),
        index(its_index),
        type(element_type(port.dtype)),
        dims(dims_of(port.shape, port.rank)) {
    for (int32_t axis = 0; axis < port.rank; ++axis) dim_names.emplace_back(port.dim_names[axis]);
  }

  std::string name;
  kiln_side side;
  size_t index;  ///< On its side.
  ElementType type;
  Dims dims;
  std::vector<std::string> dim_names;
};

/// Of a network or an engine: the inputs, and then the outputs.
template <class Handle, class Count, class Describe>
std::vector<Port> ports_of(const Handle* handle, Count count, Describe describe) {
  std::vector<Port> ports;
  for (const kiln_side side : {KILN_INPUT, KILN_OUTPUT}) {
    for (size_t index = 0; index < count(handle, side); ++index) {
      kiln_port port{};
      port.size = sizeof port;
      check(describe(handle, side, index, &port));
      ports.emplace_back(side, index, port);
    }
  }
  return ports;
}

}  // namespace kiln_detail
}  // namespace nvinfer1

inline int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
