#include "import/fallback/wire_format.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "core/error.h"

namespace kiln::protobuf {

std::string bytes_field(uint32_t number, std::string_view bytes) {
  if (bytes.size() > INT32_MAX) fail("a piece for the provider would hold more than 2 GB; split the model");
  std::string field;
  protozero::pbf_writer(field).add_bytes(number, bytes.data(), bytes.size());
  return field;
}

std::string integer_field(uint32_t number, int64_t value) {
  std::string field;
  protozero::pbf_writer(field).add_int64(number, value);
  return field;
}

std::string rewritten(
    std::string_view message,
    const std::function<std::optional<std::string>(uint32_t number, std::string_view bytes)>& change) {
  std::string result;
  try {
    protozero::pbf_reader reader(message.data(), message.size());
    for (const char* start = message.data(); reader.next(); start = reader.data().data()) {
      std::optional<std::string> changed;
      if (const uint32_t number = reader.tag(); reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
        const protozero::data_view bytes = reader.get_view();
        changed = change(number, {bytes.data(), bytes.size()});
      } else {
        reader.skip();
      }
      changed ? result.append(*changed) : result.append(start, reader.data().data());
    }
  } catch (const protozero::exception&) {
    fail("the file is damaged: it is not valid protobuf; export or download it again");
  }
  return result;
}

}  // namespace kiln::protobuf
