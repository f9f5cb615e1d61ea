// Runs an IPluginV2DynamicExt as a plugin of Kiln's.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "../NvInferRuntimePlugin.h"
#include "kiln/plugin.h"

namespace nvinfer1 {
namespace kiln_detail {

struct DestroyPlugin {
  void operator()(IPluginV2* plugin) const { plugin->destroy(); }
};
using OwnedPlugin = std::unique_ptr<IPluginV2DynamicExt, DestroyPlugin>;

/// A node's attributes, in the types that a creator asks for.
class Fields {
 public:
  Fields(IPluginCreator& creator, const kiln_plugin_node& node) {
    const PluginFieldCollection* wanted = creator.getFieldNames();
    for (int32_t i = 0; wanted != nullptr && i < wanted->nbFields; ++i) {
      for (size_t j = 0; j < node.attribute_count; ++j) {
        if (std::strcmp(wanted->fields[i].name, node.attributes[j].name) == 0)
          add(node.attributes[j], wanted->fields[i].type);
      }
    }
  }

  PluginFieldCollection collection() const { return {static_cast<int32_t>(fields_.size()), fields_.data()}; }

 private:
  template <class To, class From>
  static std::string converted(const kiln_attribute& attribute) {
    const auto* numbers = static_cast<const From*>(attribute.data);
    const std::vector<To> values(numbers, numbers + attribute.bytes / sizeof(From));
    return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(To)};
  }

  void add(const kiln_attribute& attribute, PluginFieldType wanted) {
    using Type = PluginFieldType;
    const std::string raw(static_cast<const char*>(attribute.data), attribute.bytes);
    if (attribute.kind == KILN_TEXT || attribute.kind == KILN_TEXTS) return keep(attribute, raw, Type::kCHAR, 1);
    if (attribute.dtype == KILN_I64 && wanted == Type::kINT64) return keep(attribute, raw, wanted, 8);
    if (attribute.dtype == KILN_F64 && wanted == Type::kFLOAT64) return keep(attribute, raw, wanted, 8);
    switch (attribute.dtype) {
      case KILN_I64: return keep(attribute, converted<int32_t, int64_t>(attribute), Type::kINT32, 4);
      case KILN_F64: return keep(attribute, converted<float, double>(attribute), Type::kFLOAT32, 4);
      case KILN_I32: return keep(attribute, raw, Type::kINT32, 4);
      case KILN_F32: return keep(attribute, raw, Type::kFLOAT32, 4);
      case KILN_F16: return keep(attribute, raw, Type::kFLOAT16, 2);
      case KILN_I8: return keep(attribute, raw, Type::kINT8, 1);
      default: throw std::runtime_error(std::string("no field has the type of attribute ") + attribute.name);
    }
  }

  void keep(const kiln_attribute& attribute, const std::string& bytes, PluginFieldType type, size_t element_bytes) {
    storage_.push_back(bytes);
    fields_.emplace_back(attribute.name, storage_.back().c_str(), type,
                         static_cast<int32_t>(bytes.size() / element_bytes));
  }

  std::deque<std::string> storage_;
  std::vector<PluginField> fields_;
};

/// Kiln keeps one creator of each name, so a node may ask for a version that a later one has displaced.
inline void check_version(const IPluginCreator& creator, const kiln_plugin_node& node) {
  for (const kiln_attribute* each = node.attributes; each != node.attributes + node.attribute_count; ++each) {
    if (each->kind != KILN_TEXT || std::strcmp(each->name, "plugin_version") != 0) continue;
    const std::string wanted(static_cast<const char*>(each->data), each->bytes);
    if (wanted == creator.getPluginVersion()) continue;
    throw std::runtime_error("the node asks for version " + wanted + ", but the creator has version " +
                             creator.getPluginVersion() + "; register that one last");
  }
}

/// A plugin may keep pointers into its fields.
struct CreatedPlugin {
  CreatedPlugin(IPluginCreator& creator, const kiln_plugin_node& node) : fields(creator, node) {
    check_version(creator, node);
    const PluginFieldCollection collection = fields.collection();
    // No other kind of plugin can be compiled with these headers.
    plugin.reset(static_cast<IPluginV2DynamicExt*>(creator.createPlugin(node.name, &collection)));
    if (!plugin) throw std::runtime_error("createPlugin returned null");
  }

  Fields fields;
  OwnedPlugin plugin;
};

class ExprBuilder : public IExprBuilder {
 public:
  struct Expr : IDimensionExpr {
    explicit Expr(kiln_dim its_size) : size(its_size) {}
    bool isConstant() const noexcept override { return size.formula == 0; }
    Dims::Size getConstantValue() const noexcept override {
      return isConstant() ? static_cast<Dims::Size>(size.number) : -1;
    }
    kiln_dim size;
  };

  explicit ExprBuilder(kiln_plugin_rule& rule) : rule_(rule) {}

  const IDimensionExpr* of(kiln_dim size) {
    all_.emplace_back(size);
    return &all_.back();
  }
  static kiln_dim size_of(const IDimensionExpr& expr) { return static_cast<const Expr&>(expr).size; }

  const IDimensionExpr* constant(int64_t value) noexcept override { return of({value, 0}); }

  const IDimensionExpr* operation(DimensionOperation operation, const IDimensionExpr& first,
                                  const IDimensionExpr& second) noexcept override {
    const kiln_dim a = size_of(first), b = size_of(second), one{1, 0};
    switch (operation) {
      case DimensionOperation::kSUM: return of(apply(KILN_DIM_ADD, a, b));
      case DimensionOperation::kPROD: return of(apply(KILN_DIM_MUL, a, b));
      case DimensionOperation::kMAX: return of(apply(KILN_DIM_MAX, a, b));
      case DimensionOperation::kMIN: return of(apply(KILN_DIM_MIN, a, b));
      case DimensionOperation::kSUB: return of(apply(KILN_DIM_SUB, a, b));
      case DimensionOperation::kEQUAL: return of(apply(KILN_DIM_SUB, one, apply(KILN_DIM_ADD, less(a, b), less(b, a))));
      case DimensionOperation::kLESS: return of(less(a, b));
      case DimensionOperation::kFLOOR_DIV: return of(apply(KILN_DIM_FLOOR_DIV, a, b));
      case DimensionOperation::kCEIL_DIV: break;
    }
    return of(apply(KILN_DIM_FLOOR_DIV, apply(KILN_DIM_SUB, apply(KILN_DIM_ADD, a, b), one), b));
  }

 private:
  kiln_dim apply(kiln_dim_operation operation, kiln_dim a, kiln_dim b) {
    return rule_.combine(&rule_, operation, a, b);
  }
  kiln_dim less(kiln_dim a, kiln_dim b) {
    return apply(KILN_DIM_MIN, apply(KILN_DIM_MAX, apply(KILN_DIM_SUB, b, a), {0, 0}), {1, 0});
  }

  kiln_plugin_rule& rule_;
  std::deque<Expr> all_;
};

/// Open sizes are -1.
inline PluginTensorDesc desc_of(const DimsExprs& shape, DataType type) {
  PluginTensorDesc desc{{shape.nbDims, {}}, type, TensorFormat::kLINEAR, 1};
  for (int32_t axis = 0; axis < shape.nbDims; ++axis) desc.dims.d[axis] = shape.d[axis]->getConstantValue();
  return desc;
}

inline void infer_outputs(IPluginV2DynamicExt& plugin, kiln_plugin_rule& rule) {
  ExprBuilder builder(rule);
  std::vector<DimsExprs> shapes;
  std::vector<DataType> types;
  std::vector<PluginTensorDesc> tensors;
  for (const kiln_plugin_type* input = rule.inputs; input != rule.inputs + rule.node->input_count; ++input) {
    if (input->rank < 0) continue;
    if (input->rank > Dims::MAX_DIMS) throw std::runtime_error("an input has more axes than Dims can hold");
    if (KILN_TENSORRT_MAJOR < 10 && input->dtype == KILN_I64)
      throw std::runtime_error("an input is int64, which TensorRT 8 passes as int32; cast it in the model");
    DimsExprs shape{input->rank, {}};
    for (int32_t axis = 0; axis < input->rank; ++axis) shape.d[axis] = builder.of(input->shape[axis]);
    shapes.push_back(shape);
    types.push_back(element_type(input->dtype).theirs);
    tensors.push_back(desc_of(shape, types.back()));
  }
  const auto inputs = static_cast<int32_t>(shapes.size()), outputs = static_cast<int32_t>(rule.node->output_count);
  if (plugin.getNbOutputs() != outputs) throw std::runtime_error("getNbOutputs differs from the node's outputs");
  for (int32_t index = 0; index < outputs; ++index) {
    const DimsExprs shape = plugin.getOutputDimensions(index, shapes.data(), inputs, builder);
    if (shape.nbDims < 0 || shape.nbDims > Dims::MAX_DIMS || std::count(shape.d, shape.d + shape.nbDims, nullptr) > 0)
      throw std::runtime_error("getOutputDimensions gave no whole shape");
    std::vector<kiln_dim> sizes;
    for (int32_t axis = 0; axis < shape.nbDims; ++axis) sizes.push_back(ExprBuilder::size_of(*shape.d[axis]));
    tensors.push_back(desc_of(shape, plugin.getOutputDataType(index, types.data(), inputs)));
    const kiln_plugin_type type{element_type(tensors.back().type).ours, shape.nbDims, sizes.data()};
    rule.set_output(&rule, index, &type);
  }
  for (int32_t position = 0; position < inputs + outputs; ++position) {
    if (plugin.supportsFormatCombination(position, tensors.data(), inputs, outputs)) continue;
    throw std::runtime_error("supportsFormatCombination refuses tensor " + std::to_string(position) +
                             " as kLINEAR in the model's type; cast it in the model");
  }
}

/// A clone with a workspace, for one stream at a time.
class PluginRunner {
 public:
  explicit PluginRunner(const IPluginV2DynamicExt& original) : original_(original) {}
  ~PluginRunner() { stop(); }

  void run(const kiln_plugin_call& call) {
    const std::lock_guard<std::mutex> lock(mutex_);
    std::vector<PluginTensorDesc> descs;
    std::vector<void*> data;
    const auto add = [&](const kiln_plugin_tensor& tensor) {
      if (tensor.rank < 0) return;
      descs.push_back(
          {dims_of(tensor.shape, tensor.rank), element_type(tensor.dtype).theirs, TensorFormat::kLINEAR, 1});
      data.push_back(tensor.data);
    };
    std::for_each(call.inputs, call.inputs + call.node->input_count, add);
    const auto inputs = static_cast<int32_t>(descs.size());
    std::for_each(call.outputs, call.outputs + call.node->output_count, add);
    const auto stream = static_cast<cudaStream_t>(call.stream);
    configure(descs, inputs, stream);
    const int32_t status = plugin_->enqueue(descs.data(), descs.data() + inputs, data.data(), data.data() + inputs,
                                            workspace_.get(), stream);
    if (status != 0) throw std::runtime_error("enqueue returned " + std::to_string(status));
  }

 private:
  void configure(const std::vector<PluginTensorDesc>& descs, int32_t inputs, cudaStream_t stream) {
    std::vector<std::vector<int64_t>> shapes;
    for (const PluginTensorDesc& desc : descs) shapes.push_back(sizes_of(desc.dims));
    if (shapes == configured_) return;
    configured_.clear();
    // A plugin may allocate once, for the `max` that it first sees, and Kiln knows only the shapes so far.
    if (raise_greatest(descs) || !initialized_) start_afresh(stream);
    std::vector<DynamicPluginTensorDesc> ranges;
    for (const PluginTensorDesc& desc : descs) ranges.push_back({desc, desc.dims, greatest_[ranges.size()], desc.dims});
    const int32_t outputs = static_cast<int32_t>(descs.size()) - inputs;
    plugin_->configurePlugin(ranges.data(), inputs, ranges.data() + inputs, outputs);
    if (!initialized_) {
      if (plugin_->initialize() != 0) throw std::runtime_error("initialize failed");
      initialized_ = true;
      plugin_->attachToContext(nullptr, nullptr, nullptr);
    }
    reserve(plugin_->getWorkspaceSize(descs.data(), inputs, descs.data() + inputs, outputs));
    configured_ = shapes;
  }

  /// Returns whether any size is greater than ever before.
  bool raise_greatest(const std::vector<PluginTensorDesc>& descs) {
    bool raised = false;
    greatest_.resize(descs.size());
    for (size_t i = 0; i < descs.size(); ++i) {
      const Dims& dims = descs[i].dims;
      greatest_[i].nbDims = dims.nbDims;
      for (int32_t axis = 0; axis < dims.nbDims; ++axis) {
        if (dims.d[axis] <= greatest_[i].d[axis]) continue;
        greatest_[i].d[axis] = dims.d[axis];
        raised = true;
      }
    }
    return raised;
  }

  void start_afresh(cudaStream_t stream) {
    if (initialized_) cudaStreamSynchronize(stream);
    stop();
    plugin_.reset(original_.clone());
    if (!plugin_) throw std::runtime_error("clone returned null");
  }

  void stop() {
    if (!initialized_) return;
    initialized_ = false;
    plugin_->detachFromContext();
    plugin_->terminate();
  }

  void reserve(size_t bytes) {
    if (bytes <= workspace_bytes_) return;
    void* memory = nullptr;
    if (cudaMalloc(&memory, bytes) != cudaSuccess) throw std::runtime_error("its workspace cannot be allocated");
    workspace_.reset(memory, cudaFree);  // That waits for the work on the former one.
    workspace_bytes_ = bytes;
  }

  const IPluginV2DynamicExt& original_;
  std::mutex mutex_;
  OwnedPlugin plugin_;
  bool initialized_ = false;
  std::vector<Dims> greatest_;
  std::vector<std::vector<int64_t>> configured_;
  std::shared_ptr<void> workspace_;
  size_t workspace_bytes_ = 0;
};

/// One node of one engine.
class PluginState {
 public:
  PluginState(IPluginCreator& creator, const kiln_plugin_node& node) : created_(creator, node) {}

  PluginRunner& runner_for(void* stream) {
    // These handles name another stream in each thread; null does in code compiled with --default-stream per-thread.
    const bool of_thread = stream == nullptr || stream == cudaStreamPerThread;
    const Stream key(stream, of_thread ? std::this_thread::get_id() : std::thread::id());
    const std::lock_guard<std::mutex> lock(mutex_);
    std::unique_ptr<PluginRunner>& runner = runners_[key];
    if (!runner) runner.reset(new PluginRunner(*created_.plugin));  // NOLINT(modernize-make-unique): C++11 lacks it.
    return *runner;
  }

 private:
  using Stream = std::pair<void*, std::thread::id>;

  CreatedPlugin created_;
  std::mutex mutex_;
  std::map<Stream, std::unique_ptr<PluginRunner>> runners_;
};

template <class Work>
const char* message_of(const Work& work) {
  static thread_local char message[1024];
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return std::strncpy(message, error.what(), sizeof message - 1);
  }
}

inline kiln_plugin adapted(IPluginCreator& creator) {
  kiln_plugin plugin{};
  plugin.size = sizeof plugin;
  plugin.abi = KILN_PLUGIN_ABI;
  // TensorRT lets a plugin wait for its stream, and a workspace may have to grow.
  plugin.flags = KILN_PLUGIN_NO_CAPTURE;
  plugin.name = creator.getPluginName();
  plugin.domain = "*";
  plugin.version = std::strtoll(creator.getPluginVersion(), nullptr, 10);
  plugin.user = &creator;
  plugin.infer = [](void* user, kiln_plugin_rule* rule) {
    return message_of(
        [&] { infer_outputs(*CreatedPlugin(*static_cast<IPluginCreator*>(user), *rule->node).plugin, *rule); });
  };
  plugin.create = [](void* user, const kiln_plugin_node* node, int32_t /*device*/, void** state) {
    return message_of([&] { *state = new PluginState(*static_cast<IPluginCreator*>(user), *node); });
  };
  plugin.destroy = [](void* /*user*/, void* state) { delete static_cast<PluginState*>(state); };
  plugin.run_cuda = [](void* /*user*/, kiln_plugin_call* call) {
    return message_of([&] { static_cast<PluginState*>(call->state)->runner_for(call->stream).run(*call); });
  };
  return plugin;
}

}  // namespace kiln_detail
}  // namespace nvinfer1
