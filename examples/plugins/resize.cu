// Bilinear resizing as a plugin, which takes the place of ONNX's Resize where that is linear with half-pixel centres.
//   nvcc -std=c++20 -shared -Xcompiler -fPIC -I include resize.cu -o libresize.so
//   g++ -std=c++20 -shared -fPIC -I include -x c++ resize.cu -o libresize.so      (for the CPU only)
//   kiln run model.onnx --plugin ./libresize.so ...
#include <cmath>

#include "kiln/plugin.hpp"

#ifdef __CUDACC__
#define ANYWHERE __host__ __device__
#else
#define ANYWHERE
#endif

struct Job {
  const float* x;
  float* y;
  int64_t count, height, width, new_height, new_width;

  ANYWHERE void compute(int64_t i) const {
    const float row = fmaxf((i / new_width % new_height + 0.5F) * height / new_height - 0.5F, 0);
    const float column = fmaxf((i % new_width + 0.5F) * width / new_width - 0.5F, 0);
    const auto top = static_cast<int64_t>(row), left = static_cast<int64_t>(column);
    const float* at = x + (i / (new_height * new_width) * height + top) * width + left;
    const int64_t right = left + 1 < width ? 1 : 0, down = top + 1 < height ? width : 0;
    const float upper = at[0] + (column - left) * (at[right] - at[0]);
    const float lower = at[down] + (column - left) * (at[down + right] - at[down]);
    y[i] = upper + (row - top) * (lower - upper);
  }
};

Job job_of(const kiln::plugin::Call& call) {
  const kiln::plugin::Tensor x = call.input(0), y = call.output(0);
  return {x.data<float>(), y.data<float>(), y.count(), x.shape[2], x.shape[3], y.shape[2], y.shape[3]};
}

#ifdef __CUDACC__
__global__ void resize(Job job) {
  const int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (i < job.count) job.compute(i);
}
#endif

struct Resize {
  static constexpr const char* name = "Resize";

  static void infer(kiln::plugin::Rule& rule) {
    const kiln::plugin::Sizes x = rule.shape(0), sizes = rule.sizes_in(3);
    const bool plain = rule.text("coordinate_transformation_mode", "half_pixel") == "half_pixel" &&
                       rule.number("antialias", 0) == 0 && rule.attribute("keep_aspect_ratio_policy") == nullptr;
    if (rule.text("mode") != "linear" || !plain || sizes.size() != 4 || rule.dtype(0) != KILN_F32) return;
    rule.require_equal(x[0], sizes[0], "the batch must stay");
    rule.require_equal(x[1], sizes[1], "the channels must stay");
    rule.set_output(0, KILN_F32, {x[0], x[1], sizes[2], sizes[3]});
  }

  static void run_cpu(kiln::plugin::Call& call) {
    const Job job = job_of(call);
    for (int64_t i = 0; i < job.count; ++i) job.compute(i);
  }

#ifdef __CUDACC__
  static void run_cuda(kiln::plugin::Call& call) {
    const Job job = job_of(call);
    resize<<<(job.count + 255) / 256, 256, 0, static_cast<cudaStream_t>(call.stream())>>>(job);
  }
#endif
};

KILN_PLUGINS(Resize)
