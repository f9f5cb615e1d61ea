#include "import/words.h"

#include <cctype>

namespace kiln {

std::vector<std::string_view> words_in(std::string_view words) {
  std::vector<std::string_view> all;
  for (size_t start = 0; start < words.size(); start += all.back().size() + 1) {
    all.push_back(words.substr(start, words.find(' ', start) - start));
  }
  return all;
}

bool is_among(std::string_view word, std::string_view words) {
  for (size_t start = 0; start < words.size();) {
    const std::string_view each = words.substr(start, words.find(' ', start) - start);
    if (each == word) return true;
    start += each.size() + 1;
  }
  return false;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

}  // namespace kiln
