// Takes text apart into words and numbers.
#pragma once

#include <charconv>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

/// Any of the characters separates. Empty parts are kept, but an empty text has none.
std::vector<std::string_view> parts_of(std::string_view text, std::string_view separators);

/// Single spaces separate the `words` of these two.
inline std::vector<std::string_view> words_in(std::string_view words) { return parts_of(words, " "); }
bool is_among(std::string_view word, std::string_view words);

std::string lower_case(std::string_view text);

/// An editor may add one to UTF-8.
std::string_view without_byte_order_mark(std::string_view text);

/// False unless all of the text is one number that the type holds.
template <class Number>
bool parses_as(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace kiln
