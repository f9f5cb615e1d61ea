// The vector functions of every instruction set, against the standard library's doubles.
#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>
#include <numbers>

#include "backend/cpu/system.h"

namespace kiln::cpu {
namespace {

std::vector<float> arguments() {
  std::vector<float> values{0, INFINITY, NAN, FLT_MAX, FLT_MIN, 88.7F, 88.8F};
  for (int i = 0; i < 9000; ++i) values.push_back(static_cast<float>(i) * 0.01003F);
  for (int i = -300; i < 300; ++i) values.push_back(std::pow(1.3F, static_cast<float>(i)));
  for (size_t i = 0, count = values.size(); i < count; ++i) values.push_back(-values[i]);
  return values;
}

struct Tolerance {
  double relative = 5e-7;
  /// Where a function falls off exponentially, rounding its argument changes it by this much for each unit.
  double per_unit = 0;
  double absolute = 1e-35;
};

void expect_like(Fn fn, double (*exact)(double), Tolerance tolerance = {}) {
  const std::vector<float> in = arguments();
  for (const Simd& simd : instruction_sets()) {
    std::vector<float> out(in.size());
    const Rows rows{in.data(), 0};
    simd.map[static_cast<size_t>(fn)](&rows, out.data(), 0, 1, std::ssize(in));
    for (size_t i = 0; i < in.size(); ++i) {
      const double want = exact(in[i]);
      const double relative = tolerance.relative + tolerance.per_unit * std::fmin(std::fmax(-in[i], 0), 100);
      const bool right =
          out[i] == static_cast<float>(want) || (std::isnan(want) && std::isnan(out[i])) ||
          (std::isfinite(want) && std::fabs(out[i] - want) <= relative * std::fabs(want) + tolerance.absolute);
      ASSERT_TRUE(right) << simd.name << ": " << name_of(fn) << "(" << in[i] << ") is " << out[i] << ", off by "
                         << out[i] - want;
    }
  }
}

constexpr Tolerance with_tail{.per_unit = 1e-7};

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return x > 40 ? x : std::log1p(std::exp(x)); }

TEST(Math, Exp) { expect_like(Fn::exp, std::exp, {.relative = 3e-7, .absolute = FLT_MIN}); }
TEST(Math, Erf) { expect_like(Fn::erf, std::erf, {.absolute = 0}); }
TEST(Math, Tanh) { expect_like(Fn::tanh, std::tanh, {.absolute = 0}); }
TEST(Math, Sigmoid) { expect_like(Fn::sigmoid, sigmoid, with_tail); }
TEST(Math, Softplus) { expect_like(Fn::softplus, softplus, with_tail); }
TEST(Math, Silu) {
  expect_like(Fn::silu, [](double x) { return x * sigmoid(x); }, with_tail);
}
TEST(Math, Mish) {
  expect_like(Fn::mish, [](double x) { return x * std::tanh(softplus(x)); }, with_tail);
}
TEST(Math, Gelu) {
  expect_like(Fn::gelu, [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; },
              {.per_unit = 2e-6, .absolute = 1e-8});
}
TEST(Math, GeluTanh) {
  const auto exact = [](double x) { return x * sigmoid(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)); };
  expect_like(Fn::gelu_tanh, exact, {.per_unit = 2e-6});
}

}  // namespace
}  // namespace kiln::cpu
