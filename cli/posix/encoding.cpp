#include "../encoding.h"

#include <iconv.h>

namespace kiln::cli {

std::optional<std::string> as_utf8(std::string bytes, bool wide) {
  std::string text(2 * bytes.size(), 0);
  char *from = bytes.data(), *to = text.data();
  size_t unread = bytes.size(), room = text.size();
  if (iconv_t converter = iconv_open("UTF-8", wide ? "UTF-16" : "UTF-8"); converter != reinterpret_cast<iconv_t>(-1)) {
    iconv(converter, &from, &unread, &to, &room);
    iconv_close(converter);
  }
  return unread == 0 ? std::optional(text.substr(0, text.size() - room)) : std::nullopt;
}

}  // namespace kiln::cli
