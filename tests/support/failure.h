#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string_view>

namespace kiln::testing {

/// Succeeds if `work` throws a Failure whose message has every one of `words`.
::testing::AssertionResult fails_with(const std::function<void()>& work, std::initializer_list<std::string_view> words);

}  // namespace kiln::testing
