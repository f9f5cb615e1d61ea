/* Operators of your own: the C ABI. C++ programs will prefer plugin.hpp, which wraps it. See docs/plugins.md.
 *
 * - A library of plugins exports kiln_plugins(), and need not link Kiln: all that it may call is handed to it.
 * - A struct that starts with `size` may gain fields at its end. The others change only with KILN_PLUGIN_ABI.
 * - A plugin's functions return NULL, or else what went wrong. Kiln copies that text at once.
 * - They are called on the thread that called Kiln. What they are given is valid until they return.
 */
#ifndef KILN_PLUGIN_H
#define KILN_PLUGIN_H

#include "kiln/kiln.h"

#define KILN_PLUGIN_ABI 1

#if defined(_WIN32)
#define KILN_PLUGIN_EXPORT __declspec(dllexport)
#elif defined(__GNUC__)
#define KILN_PLUGIN_EXPORT __attribute__((visibility("default")))
#else
#define KILN_PLUGIN_EXPORT
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Nodes */

typedef int32_t kiln_attribute_kind;
enum {
  KILN_NUMBERS, /* KILN_I64 or KILN_F64: one with no axes, or a list with one. */
  KILN_TEXT,    /* Any bytes, as KILN_U8. No NUL ends them. */
  KILN_TEXTS,   /* The same, with a NUL after each text. */
  KILN_TENSOR
};

typedef struct kiln_attribute {
  const char* name;
  kiln_attribute_kind kind;
  kiln_dtype dtype;
  size_t rank;
  const int64_t* shape;
  const void* data; /* In host memory. */
  size_t bytes;
} kiln_attribute;

/* One use of a plugin. That which `create` is given stays valid until `destroy`. */
typedef struct kiln_plugin_node {
  size_t size;
  const char* name; /* In the model. */
  int64_t opset;    /* Of ONNX's default domain; 0 for other formats. */
  const kiln_attribute* attributes;
  size_t attribute_count;
  size_t input_count, output_count;
} kiln_plugin_node;

/* Shape rules. They run when a model is imported, and the plan keeps what they said. */

/* A size. With a `formula` of 0 it is `number`. Otherwise it is open, and equal formulas are equal sizes. */
typedef struct kiln_dim {
  int64_t number;
  int64_t formula;
} kiln_dim;

typedef int32_t kiln_dim_operation;
enum { KILN_DIM_ADD, KILN_DIM_SUB, KILN_DIM_MUL, KILN_DIM_FLOOR_DIV, KILN_DIM_MIN, KILN_DIM_MAX };

typedef struct kiln_plugin_type {
  kiln_dtype dtype;
  int32_t rank; /* -1 for an optional input that the node leaves out. */
  const kiln_dim* shape;
} kiln_plugin_type;

/* CUDA source, and how to launch it. The kernel takes a pointer for each input, one for each output, one to the scratch
 * memory if the rule asked for any, a long long for each of `sizes` and a float for each of `reals`. */
typedef struct kiln_plugin_kernel {
  size_t size;
  const char* source;
  const char* entry; /* An extern "C" __global__ function. */
  kiln_dim grid[3], block[3];
  size_t shared_bytes;
  const kiln_dim* sizes;
  size_t size_count;
  const float* reals;
  size_t real_count;
} kiln_plugin_kernel;

/* A function that is misused returns harmlessly, and the node fails once the rule has returned. */
typedef struct kiln_plugin_rule kiln_plugin_rule;
struct kiln_plugin_rule {
  size_t size;
  const kiln_plugin_node* node;
  const kiln_plugin_type* inputs;
  /* The elements of an input that is a constant, or else NULL. */
  const void* (*constant)(kiln_plugin_rule* rule, size_t input);
  /* Those of a small integer input that follow from the model's input shapes, or else NULL. */
  const kiln_dim* (*sizes)(kiln_plugin_rule* rule, size_t input);
  kiln_dim (*combine)(kiln_plugin_rule* rule, kiln_dim_operation operation, kiln_dim a, kiln_dim b);
  /* A size that depends on data, for an output's shape only. Later layers are tuned for `usual`. */
  kiln_dim (*from_data)(kiln_plugin_rule* rule, kiln_dim usual);
  /* If that cannot be proved, it is tested when shapes are set. `need` is the message. */
  void (*require_equal)(kiln_plugin_rule* rule, kiln_dim a, kiln_dim b, const char* need);
  /* A rule that sets no output leaves the node to the built-in operator of that name. */
  void (*set_output)(kiln_plugin_rule* rule, size_t output, const kiln_plugin_type* type);
  void (*set_scratch)(kiln_plugin_rule* rule, kiln_dim bytes);
  /* Compiled into the plan, which then runs on a GPU without the plugin. */
  void (*set_kernel)(kiln_plugin_rule* rule, const kiln_plugin_kernel* kernel);
};

/* Runs */

/* Dense, row-major and aligned to 16 bytes. Without KILN_PLUGIN_HALF it has the model's type, whatever the precision.
 */
typedef struct kiln_plugin_tensor {
  kiln_dtype dtype;
  int32_t rank;         /* -1 for an optional input that the node leaves out. */
  const int64_t* shape; /* Of an output that is not allocated yet, -1 for each size that depends on data. */
  void* data;           /* NULL for such an output. An input's must not be changed. */
} kiln_plugin_tensor;

/* Memory is the host's for `run_cpu`, and the GPU's for `run_cuda`. */
typedef struct kiln_plugin_call kiln_plugin_call;
struct kiln_plugin_call {
  size_t size;
  const kiln_plugin_node* node;
  void* state;
  const kiln_plugin_tensor* inputs;
  const kiln_plugin_tensor* outputs;
  void* scratch;
  size_t scratch_bytes;
  void* stream;   /* A cudaStream_t, on which all work must go. */
  int32_t device; /* The GPU's number, or -1 for the CPU. */
  /* Fills in an output whose shape depends on data. For any other it only checks the shape. If that is wrong or memory
   * is short, it returns NULL, and the run fails once the function has returned. */
  const kiln_plugin_tensor* (*allocate)(kiln_plugin_call* call, size_t output, const int64_t* shape, size_t rank);
};

/* Plugins */

enum {
  /* `run_cuda` is called in every run, and may wait for the stream. Otherwise, unless a size depends on data, its work
   * is captured once into a CUDA graph, and replayed. */
  KILN_PLUGIN_NO_CAPTURE = 1,
  /* The rule and the run see each tensor of four axes, which the model has as [N, C, H, W], as [N, H, W, C]. That is
   * how convolutions keep theirs, so it spares a copy on either side. */
  KILN_PLUGIN_CHANNELS_LAST = 2,
  /* In an FP16 build, a captured `run_cuda` may get all its KILN_F32 tensors as KILN_F16, which spares converting them.
   */
  KILN_PLUGIN_HALF = 4
};

/* Kiln copies it. Any function may be NULL. The fields up to `domain` are the same in every version of the ABI. */
typedef struct kiln_plugin {
  size_t size;
  uint32_t abi; /* KILN_PLUGIN_ABI */
  uint32_t flags;
  const char* name;   /* The operator's. */
  const char* domain; /* NULL or "" for ONNX's default domain, and for TensorFlow; "*" for any. */
  int64_t version;    /* A plan takes only the one that it was built with. Change it with the shape rule. */
  void* user;
  /* Without it, each output has the type and shape of the first input. */
  const char* (*infer)(void* user, kiln_plugin_rule* rule);
  /* For each node, when an engine loads. `device` is that of the calls to come. */
  const char* (*create)(void* user, const kiln_plugin_node* node, int32_t device, void** state);
  void (*destroy)(void* user, void* state);
  /* The contexts of an engine share its states, and may run at once. */
  const char* (*run_cpu)(void* user, kiln_plugin_call* call);
  const char* (*run_cuda)(void* user, kiln_plugin_call* call);
  /* Once nothing uses the plugin any more, unless the process ends first. */
  void (*release)(void* user);
} kiln_plugin;

/* What a library defines: its plugins, and then NULL. */
KILN_PLUGIN_EXPORT const kiln_plugin* const* kiln_plugins(void);

/* For programs that link Kiln. The option "plugin" brings a library's plugins to one call; these hold for all later
 * calls in the process. A plugin takes the place of an earlier one of its name, which engines that have it keep. */

KILN_API kiln_status kiln_register_plugin(const kiln_plugin* plugin);
KILN_API kiln_status kiln_register_plugin_library(const char* path);
KILN_API kiln_status kiln_unregister_plugin(const char* domain, const char* name);

/* A layer that a registered plugin runs. An input of -1 is left out. Copies the attributes. */
KILN_API kiln_status kiln_add_plugin(kiln_network* network, const char* domain, const char* name,
                                     const kiln_value* inputs, size_t input_count, const kiln_attribute* attributes,
                                     size_t attribute_count, kiln_value* outputs, size_t output_count);

#ifdef __cplusplus
}
#endif

#endif
