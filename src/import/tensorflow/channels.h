// Kiln's operators take channels first, so TensorFlow's images pass between them as transposed views. Every importer
// that can works beneath such a view and puts it back on its result. So the transpositions cancel as they are made,
// and the rewrite rules see the graph that ONNX would have given.
#pragma once

#include "import/item.h"

namespace kiln::tensorflow {

Value channels_first(Value x);
Value channels_last(Value x);

/// Operands of one operator, with their channels first if any of them is such a view.
class Beneath {
 public:
  explicit Beneath(Values operands, bool always = false);

  Value operator[](size_t operand) const { return values.at(operand); }
  /// From TensorFlow's number to that in `values`.
  int64_t axis(int64_t theirs) const;
  Value restored(Value result) const { return moved_ ? channels_last(result) : result; }

  Values values;

 private:
  int rank_ = 0;
  bool moved_ = false;
};

}  // namespace kiln::tensorflow
