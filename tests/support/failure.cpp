#include "support/failure.h"

#include "core/error.h"

namespace kiln::testing {

::testing::AssertionResult fails_with(const std::function<void()>& work,
                                      std::initializer_list<std::string_view> words) {
  try {
    work();
  } catch (const Failure& failure) {
    for (const std::string_view word : words) {
      if (std::string_view(failure.what()).find(word) == std::string_view::npos) {
        return ::testing::AssertionFailure() << '"' << word << "\" is not in: " << failure.what();
      }
    }
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "it did not fail";
}

}  // namespace kiln::testing
