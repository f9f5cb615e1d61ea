#include "json.h"

#include <nlohmann/json.hpp>

namespace kiln::cli {

Json::Json(const std::string& text)
    : text_(nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)) {}

Json::Json(double number) : text_(nlohmann::json(number).dump()) {}

Json Json::object(const Members& members) {
  Json json;
  json.text_ = strf("{{{}}}", join(members, ", ", [](const auto& member) {
                      return strf("{}: {}", Json(member.first).text_, member.second.text_);
                    }));
  return json;
}

}  // namespace kiln::cli
