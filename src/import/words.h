// Words and numbers in the text of models and options, and lists of words in the importers' tables.
#pragma once

#include <charconv>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

/// Single spaces separate the `words` of these two.
std::vector<std::string_view> words_in(std::string_view words);
bool is_among(std::string_view word, std::string_view words);

std::string lower_case(std::string_view text);

/// False unless all of the text is one number that the type holds.
template <class Number>
bool parses_as(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace kiln
