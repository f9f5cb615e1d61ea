#include "import/tensorflow/text_form.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <protozero/pbf_writer.hpp>

#include "core/error.h"
#include "core/words.h"
#include "import/tensorflow/tensors.h"

namespace kiln::tensorflow {
namespace {

struct TextField {
  std::string_view message, name;
  uint32_t number = 0;    ///< 0 leaves it out.
  std::string_view type;  ///< A message, or "text", "integer", "float", "double" or "type".
};

constexpr auto text_fields = std::to_array<TextField>({
    {"Graph", "node", 1, "Node"},
    {"Graph", "library", 2, "Library"},
    {"Graph", "version"},
    {"Graph", "versions", 4, "Versions"},
    {"Graph", "debug_info"},
    {"Versions", "producer", 1, "integer"},
    {"Node", "name", 1, "text"},
    {"Node", "op", 2, "text"},
    {"Node", "input", 3, "text"},
    {"Node", "device"},
    {"Node", "attr", 5, "Attribute"},
    {"Node", "experimental_debug_info"},
    {"Node", "experimental_type"},
    {"Attribute", "key", 1, "text"},
    {"Attribute", "value", 2, "Value"},
    {"Value", "list", 1, "Value"},
    {"Value", "s", 2, "text"},
    {"Value", "i", 3, "integer"},
    {"Value", "f", 4, "float"},
    {"Value", "b", 5, "integer"},
    {"Value", "type", 6, "type"},
    {"Value", "shape", 7, "Shape"},
    {"Value", "tensor", 8, "Tensor"},
    {"Value", "placeholder", 9, "text"},
    {"Value", "func", 10, "Named"},
    {"Named", "name", 1, "text"},
    {"Shape", "dim", 2, "Axis"},
    {"Shape", "unknown_rank", 3, "integer"},
    {"Axis", "size", 1, "integer"},
    {"Axis", "name"},
    {"Tensor", "dtype", 1, "type"},
    {"Tensor", "tensor_shape", 2, "Shape"},
    {"Tensor", "version_number"},
    {"Tensor", "tensor_content", 4, "text"},
    {"Tensor", "float_val", 5, "float"},
    {"Tensor", "double_val", 6, "double"},
    {"Tensor", "int_val", 7, "integer"},
    {"Tensor", "string_val", 8, "text"},
    {"Tensor", "scomplex_val"},
    {"Tensor", "int64_val", 10, "integer"},
    {"Tensor", "bool_val", 11, "integer"},
    {"Tensor", "dcomplex_val"},
    {"Tensor", "half_val", 13, "integer"},
    {"Tensor", "resource_handle_val"},
    {"Tensor", "variant_val"},
    {"Tensor", "uint32_val", 16, "integer"},
    {"Tensor", "uint64_val", 17, "integer"},
    {"Tensor", "float8_val"},
    {"Library", "function", 1, "Function"},
    {"Function", "signature", 1, "Header"},
    {"Function", "node_def", 3, "Node"},
    {"Function", "ret", 4, "Pair"},
    {"Function", "control_ret", 6, "Pair"},
    {"Header", "name", 1, "text"},
    {"Header", "input_arg", 2, "Named"},
    {"Header", "output_arg", 3, "Named"},
    {"Pair", "key", 1, "text"},
    {"Pair", "value", 2, "text"},
    {"MetaGraph", "meta_info_def", 1, "Information"},
    {"MetaGraph", "graph_def", 2, "Graph"},
    {"MetaGraph", "saver_def", 3, "Saver"},
    {"MetaGraph", "signature_def", 5, "NamedSignature"},
    {"Information", "tags", 4, "text"},
    {"Saver", "restore_op_name", 3, "text"},
    {"NamedSignature", "key", 1, "text"},
    {"NamedSignature", "value", 2, "Signature"},
    {"Signature", "inputs", 1, "Port"},
    {"Signature", "outputs", 2, "Port"},
    {"Port", "key", 1, "text"},
    {"Port", "value", 2, "Named"},
    {"SavedModel", "saved_model_schema_version"},
    {"SavedModel", "meta_graphs", 2, "MetaGraph"},
});

/// These have all their fields in the table. A misspelt one would otherwise change the model unnoticed.
constexpr std::string_view complete_messages = "Graph Node Attribute Value Shape Axis Tensor";
/// In the order of `Container`.
constexpr std::array<std::string_view, 3> outer_messages{"Graph", "MetaGraph", "SavedModel"};

const TextField* find_text_field(std::string_view message, std::string_view name) {
  const auto* found = std::ranges::find_if(
      text_fields, [&](const TextField& field) { return field.name == name && field.message == message; });
  return found == text_fields.end() ? nullptr : found;
}

class TextReader {
 public:
  explicit TextReader(std::string_view text) : all_(text), rest_(text) { rest_ = without_byte_order_mark(rest_); }

  /// The next character that is no space or comment; 0 at the end.
  char peek() {
    while (!rest_.empty() && (rest_[0] == '#' || std::isspace(static_cast<unsigned char>(rest_[0])) != 0)) {
      rest_.remove_prefix(rest_[0] == '#' ? std::min(rest_.find('\n'), rest_.size()) : 1);
    }
    return rest_.empty() ? '\0' : rest_[0];
  }

  bool take(char mark) {
    if (peek() != mark) return false;
    rest_.remove_prefix(1);
    return true;
  }

  /// A name or a number; may be empty.
  std::string_view word() {
    peek();
    const auto* end = std::ranges::find_if_not(
        rest_, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '-' || c == '+'; });
    const std::string_view found = rest_.substr(0, end - rest_.begin());
    rest_.remove_prefix(found.size());
    return found;
  }

  /// Neighbouring strings join.
  std::string quoted() {
    std::string text;
    if (!at_quote()) complain("a quoted text is missing");
    while (at_quote()) {
      const char quote = next();
      for (char c = next(); c != quote; c = next()) text += c == '\\' ? escaped() : c;
    }
    return text;
  }

  /// Up to `closer`, or to the end of the text if that is 0.
  std::string message(std::string_view type, char closer, int depth) {
    constexpr int deepest = 64;
    if (depth > deepest) complain("its fields are nested too deeply");
    std::string bytes;
    protozero::pbf_writer out(bytes);
    while (closer != 0 ? !take(closer) : peek() != 0 || !rest_.empty()) {
      const std::string_view name = field_name();
      const TextField* field = find_text_field(type, name);
      if (field == nullptr && is_among(type, complete_messages)) complain(strf("there is no field \"{}\" here", name));
      take(':');
      if (!take('[')) {
        value(field != nullptr ? *field : TextField{}, out, depth);
      } else {
        for (; !take(']'); take(',')) value(field != nullptr ? *field : TextField{}, out, depth);
      }
      if (!take(',')) take(';');
    }
    return bytes;
  }

 private:
  [[noreturn]] void complain(std::string_view what) const {
    const auto line = std::ranges::count(all_.substr(0, all_.size() - rest_.size()), '\n') + 1;
    fail("line {}: {}, so the file is damaged; mend it or save the model again", line,
         rest_.empty() ? "the text ends too early" : what);
  }

  bool at_quote() { return peek() == '"' || peek() == '\''; }

  char next() {
    if (rest_.empty() || rest_[0] == '\n') complain("a quoted text has no end");
    const char c = rest_[0];
    rest_.remove_prefix(1);
    return c;
  }

  char escaped() {
    const bool hexadecimal = rest_.starts_with('x');
    const std::string_view digits = rest_.substr(hexadecimal ? 1 : 0, hexadecimal ? 2 : 3);
    uint8_t code = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), code, hexadecimal ? 16 : 8);
    if (error == std::errc()) {
      rest_.remove_prefix(end - rest_.data());
      return static_cast<char>(code);
    }
    const size_t known = std::string_view("abfnrtv\\'\"?").find(next());
    if (known == std::string_view::npos) complain("a quoted text has an unknown escape");
    return "\a\b\f\n\r\t\v\\'\"?"[known];
  }

  std::string_view field_name() {
    if (take('[')) {  // An extension, which is skipped as any unknown field is.
      while (next() != ']') continue;
      return "[...]";
    }
    const std::string_view name = word();
    if (name.empty()) complain("the name of a field is missing");
    return name;
  }

  template <class Number>
  Number number(std::string_view text) const {
    Number value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    const std::string_view suffix = text.substr(end - text.data());
    if (error != std::errc() || (!suffix.empty() && suffix != "f")) complain(strf("\"{}\" is no number", text));
    return value;
  }

  int64_t integer(std::string_view text, bool is_type) const {
    if (is_among(text, "true True t")) return 1;
    if (is_among(text, "false False f")) return 0;
    if (is_type && text.starts_with("DT_")) return type_named(text.substr(3));
    return text.starts_with('-') ? number<int64_t>(text) : static_cast<int64_t>(number<uint64_t>(text));
  }

  void value(const TextField& field, protozero::pbf_writer& out, int depth) {
    const bool kept = field.number != 0;
    const bool nested = kept ? std::isupper(field.type[0]) != 0 : peek() == '{' || peek() == '<';
    if (nested) {
      const char closer = take('<') ? '>' : '}';
      if (closer == '}' && !take('{')) complain("a \"{\" is missing");
      const std::string bytes = message(field.type, closer, depth + 1);
      if (kept) out.add_bytes(field.number, bytes);
    } else if (kept ? field.type == "text" : at_quote()) {
      const std::string text = quoted();
      if (kept) out.add_bytes(field.number, text);
    } else if (const std::string_view text = word(); text.empty()) {
      complain("a value is missing");
    } else if (field.type == "float") {
      out.add_float(field.number, static_cast<float>(number<double>(text)));
    } else if (field.type == "double") {
      out.add_double(field.number, number<double>(text));
    } else if (kept) {
      out.add_int64(field.number, integer(text, field.type == "type"));
    }
  }

  std::string_view all_, rest_;
};

}  // namespace

std::optional<Container> container_of_text(std::string_view text) {
  TextReader reader(text);
  const std::string_view first = reader.word();
  if (!reader.take(':') && !reader.take('{') && !reader.take('<')) return std::nullopt;
  for (size_t i = 0; i < outer_messages.size(); ++i) {
    // Many a file that is no graph starts with its version.
    if (first != "version" && find_text_field(outer_messages.at(i), first) != nullptr) return static_cast<Container>(i);
  }
  return std::nullopt;
}

std::string binary_form(std::string_view text, Container container) {
  return TextReader(text).message(outer_messages.at(static_cast<size_t>(container)), 0, 0);
}

std::optional<std::string> latest_checkpoint(std::string_view text) {
  TextReader reader(text);
  if (reader.word() != "model_checkpoint_path" || !reader.take(':')) return std::nullopt;
  return reader.quoted();
}

}  // namespace kiln::tensorflow
