// Reads protobuf's binary form in place. Every view points into the message's bytes.
#pragma once

#include <optional>
#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

#include "core/dim.h"
#include "core/error.h"

namespace kiln::protobuf {

struct WrongEncoding : protozero::exception {};

/// The fields of one message, in turn. Asking for a field in the wrong encoding is an error, never an assertion.
class Fields {
 public:
  explicit Fields(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  bool next() {
    if (unread_) reader_.skip();
    return unread_ = reader_.next();
  }
  uint32_t number() const { return reader_.tag(); }
  bool is_packed() const { return reader_.wire_type() == Wire::length_delimited; }

  int64_t integer() { return take(Wire::varint).get_int64(); }
  uint32_t fixed32() { return take(Wire::fixed32).get_fixed32(); }
  std::string_view bytes() {
    const protozero::data_view view = take(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  void append_to(Ints& values) {
    if (!is_packed()) return values.push_back(integer());
    for (const int64_t value : take(Wire::length_delimited).get_packed_int64()) values.push_back(value);
  }
  /// Of floats, or of doubles that are not packed.
  void append_to(std::vector<double>& values) {
    if (reader_.wire_type() == Wire::fixed64) return values.push_back(take(Wire::fixed64).get_double());
    if (!is_packed()) return values.push_back(take(Wire::fixed32).get_float());
    for (const float value : take(Wire::length_delimited).get_packed_float()) values.push_back(value);
  }

 private:
  using Wire = protozero::pbf_wire_type;

  protozero::pbf_reader& take(Wire wire) {
    if (reader_.wire_type() != wire) throw WrongEncoding();
    unread_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  bool unread_ = false;
};

/// The last field of that number, which holds bytes.
inline std::optional<std::string_view> find_field(std::string_view message, uint32_t number) {
  std::optional<std::string_view> found;
  for (Fields field(message); field.next();) {
    if (field.number() == number) found = field.bytes();
  }
  return found;
}

inline std::string_view text_field(std::string_view message, uint32_t number) {
  return find_field(message, number).value_or("");
}

/// All the fields of one number, which hold bytes.
inline std::vector<std::string_view> repeated(std::string_view message, uint32_t number) {
  std::vector<std::string_view> found;
  for (Fields field(message); field.next();) {
    if (field.number() == number) found.push_back(field.bytes());
  }
  return found;
}

/// Runs `read`, and turns what damaged bytes make it throw into a failure. `kind` is what the file should have been.
template <class Read>
auto decoded(std::string_view kind, Read read) {
  std::string_view how;
  try {
    return read();
  } catch (const protozero::end_of_buffer_exception&) {
    how = "it ends in the middle of a field, as a truncated file does";
  } catch (const WrongEncoding&) {
    how = "a field has the wrong encoding";
  } catch (const protozero::exception&) {
    how = "it is not valid protobuf";
  }
  fail("the file is damaged or is no {}: {}; export or download it again", kind, how);
}

}  // namespace kiln::protobuf
