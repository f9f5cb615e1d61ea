// For tests of the public header, which cannot share a file with the internal ones.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <kiln/kiln.hpp>

namespace api_test {

using Floats = std::vector<float>;

inline const kiln::BuildOptions quick_cpu{.device = "cpu", .effort = 0, .timing_cache = ""};

inline Floats waves(size_t count, float phase = 0) {
  Floats values(count);
  for (size_t i = 0; i < count; ++i) values[i] = std::sin(phase + 1.7F * static_cast<float>(i));
  return values;
}

inline Floats floats_of(kiln::Context& context, kiln::PortRef output = 0) {
  const std::span<const float> values = context.output<float>(output);
  return {values.begin(), values.end()};
}

inline ::testing::AssertionResult near(const Floats& got, const Floats& want, float tolerance = 1e-5F) {
  bool same = got.size() == want.size();
  for (size_t i = 0; same && i < got.size(); ++i) same = std::abs(got[i] - want[i]) <= tolerance;
  if (same) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << ::testing::PrintToString(got) << " is not " << ::testing::PrintToString(want);
}

inline ::testing::AssertionResult refused(const std::function<void()>& work, const std::vector<std::string>& words,
                                          kiln_status status = KILN_BAD_INPUT) {
  try {
    work();
  } catch (const kiln::Error& error) {
    const std::string message = error.what();
    for (const std::string& word : words) {
      if (message.find(word) == std::string::npos)
        return ::testing::AssertionFailure() << word << " is not in: " << message;
    }
    return ::testing::AssertionResult(error.status() == status) << "status " << error.status() << ": " << message;
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace api_test
