#include "import/darknet/cfg.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/words.h"

namespace kiln::darknet {
namespace {

/// Gives the lines that say something, without comments. Like Darknet, it drops blanks wherever they are.
class CfgLines {
 public:
  explicit CfgLines(std::string_view text) : rest_(without_byte_order_mark(text)) {}

  bool next() {
    for (text.clear(); text.empty() && !rest_.empty(); ++number) {
      const std::string_view whole = rest_.substr(0, rest_.find_first_of("\r\n"));
      rest_.remove_prefix(whole.size());
      rest_.remove_prefix(std::min<size_t>(rest_.size(), rest_.starts_with("\r\n") ? 2 : 1));
      text = whole.substr(0, whole.find_first_of("#;"));
      commented = text.size() < whole.size();
      std::erase_if(text, [](char c) { return c == ' ' || c == '\t'; });
    }
    return !text.empty();
  }

  std::string text;
  int64_t number = 0;
  bool commented = false;

 private:
  std::string_view rest_;
};

bool is_cfg_name(std::string_view text) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto fits = [&](char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_' || c == '-'; };
  return !text.empty() && text.size() <= 64 && is_letter(text[0]) && std::ranges::all_of(text, fits);
}

bool is_heading(std::string_view text) {
  return text.starts_with('[') && text.ends_with(']') && is_cfg_name(text.substr(1, text.size() - 2));
}

/// Short and printable, whatever a damaged file holds.
std::string excerpt(std::string_view text) {
  constexpr size_t most = 60;
  std::string shown;
  for (const unsigned char c : text.substr(0, most)) {
    shown += c >= ' ' && c <= '~' ? std::string(1, static_cast<char>(c)) : strf("\\x{:02x}", c);
  }
  return text.size() > most ? shown + "..." : shown;
}

/// Nothing, unless the text is a list of numbers that a float can hold.
std::optional<std::vector<double>> numbers_in(std::string_view text) {
  std::vector<double> numbers;
  for (size_t start = 0; start <= text.size();) {
    std::string_view word = text.substr(start, text.find(',', start) - start);
    start += word.size() + 1;
    if (word.starts_with('+')) word.remove_prefix(1);
    if (!parses_as(word, numbers.emplace_back()) || !std::isfinite(static_cast<float>(numbers.back())))
      return std::nullopt;
  }
  return numbers;
}

bool is_whole(double number) { return number == std::floor(number) && std::abs(number) <= INT32_MAX; }

}  // namespace

const Section::Option* Section::find(std::string_view key) {
  const Option* first = nullptr;
  for (Option& option : options) {
    if (option.key != key) continue;
    if (first == nullptr) first = &option;
    if (!option.read && option.value != first->value) {
      warnings.push_back(strf("{} is ignored, as in Darknet, since line {} sets that already; remove one of them",
                              quote(option), first->line));
    }
    option.read = true;
  }
  return first;
}

const Section::Option& Section::required(std::string_view key) {
  const Option* option = find(key);
  if (option == nullptr) fail("line {}: [{}] needs a line \"{}=\", in lower case; add it", line, type, key);
  return *option;
}

int64_t Section::integer(std::string_view key, std::optional<int64_t> otherwise, int64_t least) {
  if (otherwise && find(key) == nullptr) return *otherwise;
  const auto numbers = numbers_in(required(key).value);
  if (!numbers || numbers->size() != 1 || !is_whole(numbers->front())) refuse(key, "give a whole number, below 2^31");
  const auto number = static_cast<int64_t>(numbers->front());
  if (number < least) refuse(key, strf("give {} or more", least));
  return number;
}

double Section::real(std::string_view key, double otherwise) {
  if (find(key) == nullptr) return otherwise;
  const auto numbers = numbers_in(required(key).value);
  if (!numbers || numbers->size() != 1) refuse(key, "give a number, such as 1.05");
  return numbers->front();
}

Ints Section::integers(std::string_view key) {
  const auto numbers = numbers_in(required(key).value);
  if (!numbers || !std::ranges::all_of(*numbers, is_whole)) refuse(key, "give whole numbers with commas between them");
  return {numbers->begin(), numbers->end()};
}

std::vector<double> Section::reals(std::string_view key) {
  std::string_view text = required(key).value;
  if (text.ends_with(',')) text.remove_suffix(1);
  const auto numbers = numbers_in(text);
  if (!numbers) refuse(key, "give numbers with commas between them");
  return *numbers;
}

size_t Section::choice(std::string_view key, const std::vector<std::string_view>& words) {
  const Option* option = find(key);
  if (option == nullptr) return 0;
  const auto word = std::ranges::find(words, option->value);
  if (word == words.end()) refuse(key, strf("give one of {}", join(words, ", ")));
  if (option->commented) {
    warnings.push_back(
        strf("{} is followed by a comment, which Darknet takes for part of the word, so the model may have been "
             "trained otherwise; move the comment to a line of its own",
             quote(*option)));
  }
  return word - words.begin();
}

void Section::ignore(std::string_view keys) {
  for (Option& option : options) option.read = option.read || is_among(option.key, keys);
}

void Section::refuse(std::string_view key, std::string_view why) {
  const Option* option = find(key);
  fail("{}: {}", option != nullptr ? quote(*option) : strf("line {}", line), why);
}

std::string Section::quote(const Option& option) {
  return strf("line {}: {}={}", option.line, option.key, excerpt(option.value));
}

bool looks_like_cfg(std::string_view bytes) {
  constexpr size_t longest_preamble = 1 << 16;
  CfgLines lines(bytes.substr(0, longest_preamble));
  return lines.next() && is_heading(lines.text);
}

std::vector<Section> read_cfg(std::string_view text) {
  // The largest public cfgs have about 40 kB.
  constexpr size_t most_bytes = 1 << 20;
  if (text.size() > most_bytes)
    fail("a cfg may have {}, and this has {}; check that it is not damaged", describe_bytes(most_bytes),
         describe_bytes(text.size()));
  std::vector<Section> sections;
  for (CfgLines lines(text); lines.next();) {
    const std::string& line = lines.text;
    const size_t sign = line.find('=');
    if (is_heading(line)) {
      sections.push_back({.type = line.substr(1, line.size() - 2), .line = lines.number});
    } else if (!sections.empty() && sign != std::string::npos && is_cfg_name(line.substr(0, sign))) {
      sections.back().options.push_back({line.substr(0, sign), line.substr(sign + 1), lines.number, lines.commented});
    } else {
      fail("line {}: \"{}\" is neither a [section] nor a key=value, so the cfg is damaged or cut short; mend the line",
           lines.number, excerpt(line));
    }
  }
  return sections;
}

}  // namespace kiln::darknet
