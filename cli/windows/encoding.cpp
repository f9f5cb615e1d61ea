#include "../encoding.h"

#include <windows.h>

#include <climits>

namespace kiln::cli {

std::optional<std::string> as_utf8(std::string bytes, bool wide) {
  if (bytes.size() > INT_MAX / 2 || (wide && bytes.size() % 2 != 0)) return std::nullopt;
  const auto size = static_cast<int>(bytes.size());
  if (size == (wide ? 2 : 0)) return "";
  if (!wide) {
    if (MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, bytes.data(), size, nullptr, 0) == 0) return std::nullopt;
    return bytes;
  }
  const int high = bytes[0] == '\xFE' ? 0 : 1;
  std::wstring units;
  for (int at = 2; at < size; at += 2)
    units += static_cast<wchar_t>(static_cast<BYTE>(bytes[at + high]) << 8 | static_cast<BYTE>(bytes[at + 1 - high]));
  std::string text(2 * bytes.size(), 0);
  text.resize(WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, units.data(), size / 2 - 1, text.data(), 2 * size,
                                  nullptr, nullptr));
  return text.empty() ? std::nullopt : std::optional(text);
}

}  // namespace kiln::cli
