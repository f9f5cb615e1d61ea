#pragma once

#include <map>
#include <string>
#include <string_view>

#include "import/onnx/proto.h"

namespace kiln::onnx {

/// Fails, naming it, for an element type that Kiln lacks.
DType dtype_of(int64_t element_type);
int64_t element_type_of(DType dtype);

/// Makes tensors that share the bytes of the model's file, or of the files beside it.
class Weights {
 public:
  explicit Weights(const ModelSource& source) : source_(source) {}

  /// `encoded` is a TensorProto inside the model's bytes, or a SparseTensorProto, which is made dense.
  Tensor load(std::string_view encoded, bool is_sparse = false);
  /// As it lies in its file, whatever its type.
  Blob external_data(const TensorProto& proto);

 private:
  Tensor densified(const SparseTensorProto& proto);
  Tensor elements_of(const TensorProto& proto);
  Blob external_bytes(const TensorProto& proto, size_t needed);
  const Blob& external_file(const std::string& location);

  const ModelSource& source_;
  std::map<std::string, Blob> files_;
  int64_t densified_bytes_ = 0;
};

}  // namespace kiln::onnx
