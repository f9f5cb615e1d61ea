// What a back end runs: fused groups that read and write strided views of buffers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace kiln {

struct Buffer {
  enum class Role : uint8_t { input, output, constant, activation };
  Role role = Role::activation;
  DType dtype = DType::f32;
  Dim elements;
  Tensor constant;  ///< Dense. It is converted to `dtype` on its way to the device.
};

/// Element `index` lies `offset + Σ index[a] * strides[a]` elements into the buffer. A stride may be 0 or negative,
/// and says nothing along an axis of size 1. On a GPU the buffer starts at a multiple of 16 bytes.
struct View {
  int buffer = -1;
  DType dtype = DType::f32;
  Shape shape;
  Shape strides;
  Dim offset;
  bool constant = false;  ///< Known at load, so a kernel may pack it, or read it before earlier kernels end.

  int rank() const { return static_cast<int>(shape.size()); }
  /// Of its distinct elements.
  double bytes(const Bindings& sizes) const;
  bool operator==(const View&) const = default;
};

/// A tensor of the user's model that a group writes. Kernels take no notice of it.
struct Holding {
  std::vector<std::string> names;
  /// None if it is the group's output as it stands. Otherwise that output and the tensor, as they lay in one buffer.
  std::vector<View> views;
  float step = 0;  ///< See `Numerics::step`.
};

/// output = epilogue(op(operands...), extras...)
///
/// `op` is Identity, Iota, Gather or any operator that computes, apart from Map and those of control. Its axes are in
/// their logical order: layout shows only in strides. Broadcasts are spelled out with strides of 0, so every extra has
/// the output's shape, both sides of a MatMul have its batch axes, and the bias of Attention is [B, H, S, T]. The
/// result of `op` is input 0 of the epilogue, unrounded; extra i is input i + 1.
///
/// A view's type is how it is stored. Among f16, bf16 and f32 it may differ from the type that the epilogue names and
/// from that of the other operands; all three are read into FP32, and rounded once when they are stored.
/// The output overlaps no input, and none of its elements is written twice.
///
/// `op` may also be a Plugin. That has no epilogue, and its views are dense, aligned and in the model's types.
///
/// A *chain* is a group with `earlier` ones, all for one kernel to run. Each of those fills a whole buffer, which a
/// later one reads. A schedule holds no chains.
struct Group {
  Op op;
  std::vector<View> operands;
  Expr epilogue;
  std::vector<View> extras;
  View output;
  /// With anything but `fp32`, a product may round its FP32 operands to TF32.
  Precision precision = Precision::fp32;
  Origin origin;
  bool transient = false;  ///< Of an earlier group: only the chain reads its output, so that has no memory.
  std::vector<Group> earlier;
  std::vector<Holding> holdings;
  std::vector<View> more_outputs;  ///< Of a Plugin.

  /// Operands, then extras.
  size_t input_count() const { return operands.size() + extras.size(); }
  const View& input(size_t number) const {
    return number < operands.size() ? operands[number] : extras.at(number - operands.size());
  }
  /// The inputs, the outputs, and then the same for each earlier group. Kernels know views by their place here.
  std::vector<const View*> views() const;
  /// The earlier group that writes the view's buffer, if any.
  const Group* writer_of(const View& view) const;
  bool has_memory(const View& view) const { return writer_of(view) == nullptr || !writer_of(view)->transient; }
  /// The groups of a chain, each by itself and in the order in which they run.
  std::vector<Group> links() const;
  bool multiplies_bytes() const;
  /// Whether it is a convolution of bytes with so few terms that FP32 holds every sum exactly.
  bool has_float_sized_sums() const;
  /// Whether it stores bytes that a float was rounded to, so that a tiny error may move one by a whole step.
  bool quantizes() const;
  /// The type in which `op` gives its result.
  DType result_dtype() const;
  /// All that a kernel depends on, and nothing else: groups with one signature share their tuning and their code.
  /// Of an offset it holds only the alignment.
  std::string signature() const;
  /// Multiplications and additions of the main operators, computed directly.
  double flops(const Bindings& sizes) const;
  /// Every distinct element read or written, once.
  double bytes(const Bindings& sizes) const;
};

/// An input or output of the network as the caller passes it: dense and row-major in `type`.
struct Port {
  std::string name;
  Type type;
  int buffer = -1;
  bool open_rank = false;  ///< Of an output whose number of axes only a run can tell. `type` then has none.
};

/// Groups run one after the other.
struct Schedule {
  std::vector<Buffer> buffers;
  std::vector<Group> groups;
  std::vector<Port> inputs, outputs;
};

/// The greatest power of two, at most 16, that divides the view's byte offset.
int64_t offset_alignment(const View& view);

}  // namespace kiln
