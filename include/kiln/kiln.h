/* Kiln's C ABI. C++ programs will prefer kiln.hpp, which wraps it.
 *
 * - A function that can fail returns a status, and leaves its results alone if it does. kiln_last_error() says why.
 * - Every struct starts with its own `size`, which the caller sets to its sizeof, so that fields can be added.
 * - Text is UTF-8. `options` are those of the command line without the dashes, as names and values that end in NULL:
 *   {"precision", "fp16", "dim", "batch=1:8:32", NULL}. A switch has the value "1" or "0". Both `options` and `logger`
 *   may be NULL.
 * - Handles may be destroyed in any order. Threads may share one as long as they all pass it as const.
 */
#ifndef KILN_KILN_H
#define KILN_KILN_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__) && !defined(_WIN32)
#define KILN_API __attribute__((visibility("default")))
#else
#define KILN_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t kiln_status;
enum {
  KILN_OK = 0,
  KILN_CANCELLED = 1,     /* The progress callback asked to stop. */
  KILN_BAD_INPUT = 2,     /* A model, a plan, an option or a buffer. */
  KILN_MACHINE_FAULT = 3, /* Memory, the driver or the disk. */
  KILN_INTERNAL_ERROR = 4 /* A bug in Kiln. */
};

/* The message of this thread's last failure, valid until its next. */
KILN_API const char* kiln_last_error(void);
KILN_API const char* kiln_version(void);

typedef int32_t kiln_dtype;
enum {
  KILN_BOOL,
  KILN_I8,
  KILN_I16,
  KILN_I32,
  KILN_I64,
  KILN_U8,
  KILN_U16,
  KILN_U32,
  KILN_U64,
  KILN_F16,
  KILN_BF16,
  KILN_F32,
  KILN_F64
};

typedef int32_t kiln_severity;
enum { KILN_ERROR, KILN_WARNING, KILN_INFO, KILN_DEBUG };

/* Called only during the call that it was passed to, on that thread. Either function may be NULL. Without
 * `on_message`, warnings go to standard error. */
typedef struct kiln_logger {
  size_t size;
  void* user;
  void (*on_message)(void* user, kiln_severity severity, const char* message);
  /* Returns 0 to cancel the work. */
  int (*on_progress)(void* user, const char* stage, size_t done, size_t total);
} kiln_logger;

typedef int32_t kiln_side;
enum { KILN_INPUT, KILN_OUTPUT };

/* An input or an output. What Kiln fills in stays valid until its handle is changed or destroyed. */
typedef struct kiln_port {
  size_t size;
  const char* name;
  kiln_dtype dtype;
  int32_t rank;         /* -1 for an output whose number of axes only a run can tell; the arrays are then empty. */
  const int64_t* shape; /* -1 along an open axis. */
  const char* const* dim_names; /* For each axis: a name or formula such as "batch" if it is open, else "". */
} kiln_port;

/* Dense and row-major, in host memory. */
typedef struct kiln_tensor {
  size_t size;
  kiln_dtype dtype;
  int32_t rank;
  const int64_t* shape;
  const void* data;
  size_t bytes;
} kiln_tensor;

/* Networks */

typedef struct kiln_network kiln_network;

/* These take the options shape, output, set, weights, index-type, plugin and no-fallback. The files must not change
 * while the network or its plans live. */
KILN_API kiln_status kiln_network_load(const char* path, const char* const* options, const kiln_logger* logger,
                                       kiln_network** network);
/* Copies the bytes. */
KILN_API kiln_status kiln_network_from_bytes(const void* data, size_t bytes, const char* const* options,
                                             const kiln_logger* logger, kiln_network** network);
/* An empty network, for the kiln_add functions. */
KILN_API kiln_status kiln_network_create(kiln_network** network);
KILN_API void kiln_network_destroy(kiln_network* network);

KILN_API size_t kiln_network_port_count(const kiln_network* network, kiln_side side);
KILN_API kiln_status kiln_network_port(const kiln_network* network, kiln_side side, size_t index, kiln_port* port);

/* Reports: what would stop or spoil a build of a model, found before any. */

typedef struct kiln_report kiln_report;

/* Its texts live as long as its report. */
typedef struct kiln_finding {
  size_t size;
  kiln_severity severity; /* KILN_ERROR for a node that Kiln cannot run, or else KILN_WARNING. */
  const char* node;
  const char* op;
  const char* message; /* The cause, and a way forward. */
} kiln_finding;

/* These take the options of kiln_network_load, and fail only if the model cannot be read or they do not fit it. */
KILN_API kiln_status kiln_check(const char* path, const char* const* options, const kiln_logger* logger,
                                kiln_report** report);
KILN_API kiln_status kiln_check_bytes(const void* data, size_t bytes, const char* const* options,
                                      const kiln_logger* logger, kiln_report** report);
KILN_API void kiln_report_destroy(kiln_report* report);

/* Errors come before warnings. */
KILN_API size_t kiln_report_count(const kiln_report* report);
KILN_API kiln_status kiln_report_finding(const kiln_report* report, size_t index, kiln_finding* finding);

/* Layers. Each gives a value of its network. A negative axis counts from the end. */

typedef int32_t kiln_value;

/* A sliding window over [N, C, spatial...]. Each array has `rank` entries; NULL stands for the default. */
typedef struct kiln_window {
  size_t size;
  size_t rank;
  const int64_t* extent;   /* Of a pool. A convolution takes it from its weights. */
  const int64_t* stride;   /* 1 */
  const int64_t* dilation; /* 1 */
  const int64_t* before;   /* Padding; 0 */
  const int64_t* after;    /* The same as `before` */
} kiln_window;

/* Starts the names of the layers that follow, for messages and profiles. */
KILN_API kiln_status kiln_set_scope(kiln_network* network, const char* scope);
/* An open axis needs a name. `dim_names` may be NULL if there is none. */
KILN_API kiln_status kiln_add_input(kiln_network* network, const kiln_port* port, kiln_value* y);
KILN_API kiln_status kiln_add_output(kiln_network* network, const char* name, kiln_value x);
/* Copies the elements. */
KILN_API kiln_status kiln_add_constant(kiln_network* network, const kiln_tensor* tensor, kiln_value* y);
/* `function` is "add", "relu", "gelu" or another of docs/api.md. Operands broadcast as in NumPy. */
KILN_API kiln_status kiln_add_elementwise(kiln_network* network, const char* function, const kiln_value* operands,
                                          size_t count, kiln_value* y);
KILN_API kiln_status kiln_add_cast(kiln_network* network, kiln_value x, kiln_dtype dtype, kiln_value* y);
/* Weights are [F, C / groups, extent...]. */
KILN_API kiln_status kiln_add_conv(kiln_network* network, kiln_value x, kiln_value weights, const kiln_window* window,
                                   int64_t groups, kiln_value* y);
/* `kind` is "max" or "mean". Padding counts in neither. */
KILN_API kiln_status kiln_add_pool(kiln_network* network, const char* kind, kiln_value x, const kiln_window* window,
                                   kiln_value* y);
/* As NumPy's. */
KILN_API kiln_status kiln_add_matmul(kiln_network* network, kiln_value a, kiln_value b, kiln_value* y);
/* `kind` is "sum", "mean", "product", "max", "min", "arg_max" or "arg_min". The axes stay, with size 1. */
KILN_API kiln_status kiln_add_reduce(kiln_network* network, const char* kind, kiln_value x, const int64_t* axes,
                                     size_t count, kiln_value* y);
KILN_API kiln_status kiln_add_softmax(kiln_network* network, kiln_value x, int64_t axis, kiln_value* y);
/* (x - mean) / sqrt(variance + epsilon) over the axes. */
KILN_API kiln_status kiln_add_norm(kiln_network* network, kiln_value x, const int64_t* axes, size_t count,
                                   double epsilon, kiln_value* y);
/* A size of 0 keeps that of the same axis of x, and one of -1 takes what is left. */
KILN_API kiln_status kiln_add_reshape(kiln_network* network, kiln_value x, const int64_t* shape, size_t rank,
                                      kiln_value* y);
/* Axis i of y is axis order[i] of x. */
KILN_API kiln_status kiln_add_transpose(kiln_network* network, kiln_value x, const int64_t* order, size_t rank,
                                        kiln_value* y);
KILN_API kiln_status kiln_add_slice(kiln_network* network, kiln_value x, int64_t axis, int64_t start, int64_t length,
                                    kiln_value* y);
KILN_API kiln_status kiln_add_concat(kiln_network* network, const kiln_value* parts, size_t count, int64_t axis,
                                     kiln_value* y);
/* As NumPy's take. */
KILN_API kiln_status kiln_add_gather(kiln_network* network, kiln_value x, kiln_value indices, int64_t axis,
                                     kiln_value* y);

/* Plans. One holds code, so trust it as you would a library. */

typedef struct kiln_plan kiln_plan;

/* Takes every model, build, device and image option. */
KILN_API kiln_status kiln_build(const kiln_network* network, const char* const* options, const kiln_logger* logger,
                                kiln_plan** plan);
KILN_API kiln_status kiln_plan_load(const char* path, kiln_plan** plan);
/* Copies the bytes. */
KILN_API kiln_status kiln_plan_from_bytes(const void* data, size_t bytes, kiln_plan** plan);
/* A file that exists stays as it was unless this succeeds. */
KILN_API kiln_status kiln_plan_save(const kiln_plan* plan, const char* path);
/* With `buffer` NULL it only sets `bytes`. */
KILN_API kiln_status kiln_plan_to_bytes(const kiln_plan* plan, void* buffer, size_t capacity, size_t* bytes);
KILN_API void kiln_plan_destroy(kiln_plan* plan);

/* Engines: a plan loaded on a device. Immutable, and shared by threads. */

typedef struct kiln_engine kiln_engine;

/* Takes the device options, find-nan, and image options that replace the plan's. */
KILN_API kiln_status kiln_engine_create(const kiln_plan* plan, const char* const* options, const kiln_logger* logger,
                                        kiln_engine** engine);
KILN_API void kiln_engine_destroy(kiln_engine* engine);

/* "cpu" or "cuda:N". */
KILN_API const char* kiln_engine_device(const kiln_engine* engine);
KILN_API size_t kiln_engine_port_count(const kiln_engine* engine, kiln_side side);
KILN_API kiln_status kiln_engine_port(const kiln_engine* engine, kiln_side side, size_t index, kiln_port* port);
/* The sizes that an open axis of an input may have, and the one that it was tuned for. `name` is from `dim_names`. */
KILN_API kiln_status kiln_engine_dim(const kiln_engine* engine, const char* name, int64_t* least, int64_t* usual,
                                     int64_t* greatest);

/* Contexts: the shapes, buffers and working memory of one run at a time. One for each thread. */

typedef struct kiln_context kiln_context;

typedef int32_t kiln_pixel_format;
enum { KILN_RGB8, KILN_BGR8, KILN_RGBA8, KILN_BGRA8, KILN_GREY8, KILN_PALETTE8, KILN_NV12 };

/* In host memory, or on the engine's GPU. At most 65,535 pixels along a side, and 2^28 in all. */
typedef struct kiln_image {
  size_t size;
  const void* pixels; /* The top row. */
  int32_t width, height;
  int32_t pitch; /* Bytes from one row to the one below: negative for a bottom-up bitmap. */
  kiln_pixel_format format;
  /* For KILN_PALETTE8, in host memory: blue, green, red and a spare byte for each colour, as in a Windows bitmap. */
  const void* palette;
  int32_t colours;
  /* For KILN_NV12: the top row of U and V, and its pitch. With NULL and 0 they go on after the last row of Y. */
  int32_t chroma_pitch;
  const void* chroma;
} kiln_image;

/* The part of an image, in its pixels, that a whole input shows. A letterbox reaches beyond the image. */
typedef struct kiln_region {
  size_t size;
  double left, top, width, height;
} kiln_region;

/* Inputs to calibrate a build with. They are asked for one at a time, and perhaps more than once. */
typedef struct kiln_samples {
  size_t size;
  void* user;
  size_t count;
  /* Fills in either `tensor` or `image`, with host memory that stays valid until the next call. A sample that leaves
   * both as they are is passed over. Returns 0 to cancel the build. */
  int (*read)(void* user, size_t sample, const char* input, kiln_tensor* tensor, kiln_image* image);
} kiln_samples;

/* As kiln_build, with what --calibrate gives the command. `samples` may be NULL. */
KILN_API kiln_status kiln_build_calibrated(const kiln_network* network, const kiln_samples* samples,
                                           const char* const* options, const kiln_logger* logger, kiln_plan** plan);

KILN_API kiln_status kiln_context_create(const kiln_engine* engine, kiln_context** context);
KILN_API void kiln_context_destroy(kiln_context* context);

/* The index of the input or output with this name. */
KILN_API kiln_status kiln_context_find(const kiln_context* context, kiln_side side, const char* name, size_t* index);
/* Needed only for an input with open axes. */
KILN_API kiln_status kiln_context_set_shape(kiln_context* context, size_t input, const int64_t* shape, size_t rank);
/* The shape that follows from those set. `shape` stays valid until the next call on the context. */
KILN_API kiln_status kiln_context_shape(kiln_context* context, kiln_side side, size_t index, const int64_t** shape,
                                        size_t* rank);
/* Copies host memory in. */
KILN_API kiln_status kiln_context_set_input(kiln_context* context, size_t input, kiln_dtype dtype, const void* data,
                                            size_t bytes);
/* Preprocesses a batch of images as the plan says, and sets the input's shape and elements. Host memory may be reused
 * at once. Pixels on the GPU are not copied: every run reads them, until the input is set again or bound. */
KILN_API kiln_status kiln_context_set_images(kiln_context* context, size_t input, const kiln_image* images,
                                             size_t count);
/* For an image of that batch. What lies at the fraction f of the input's width is at left + f * width in the image. */
KILN_API kiln_status kiln_context_image_region(kiln_context* context, size_t input, size_t image, kiln_region* region);
/* Uses the caller's memory on the engine's device, with no copy, until it is bound again or set. NULL unbinds. */
KILN_API kiln_status kiln_context_bind_input(kiln_context* context, size_t input, const void* data, size_t bytes);
KILN_API kiln_status kiln_context_bind_output(kiln_context* context, size_t output, void* data, size_t bytes);

/* Runs, and waits for the end. */
KILN_API kiln_status kiln_context_run(kiln_context* context);
/* Starts a run on a cudaStream_t, where NULL is CUDA's default stream. On a CPU it runs at once. */
KILN_API kiln_status kiln_context_enqueue(kiln_context* context, void* stream);
KILN_API kiln_status kiln_context_wait(kiln_context* context);
/* Waits for the last run, and gives an output in host memory, valid until the next. `dtype` must be the output's. */
KILN_API kiln_status kiln_context_output(kiln_context* context, size_t output, kiln_dtype dtype, const void** data,
                                         size_t* bytes);

/* Buffers: memory on an engine's device that a context has handed over. */

typedef struct kiln_buffer kiln_buffer;

/* Takes an output of the last run that is not bound, with no copy and without waiting: work that reads it must follow
 * the run. Later runs write elsewhere, until the buffer is destroyed. */
KILN_API kiln_status kiln_context_take_output(kiln_context* context, size_t output, kiln_buffer** buffer);
KILN_API void* kiln_buffer_data(const kiln_buffer* buffer);
KILN_API size_t kiln_buffer_bytes(const kiln_buffer* buffer);
/* The context's next run may write to the memory, so it must follow all work that uses it. */
KILN_API void kiln_buffer_destroy(kiln_buffer* buffer);

#ifdef __cplusplus
}
#endif

#endif
