#include "compile/timing_cache.h"

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "core/files.h"
#include "core/paths.h"

namespace kiln {
namespace {

// A line is: the mark, the digest of the rest, the digest of the key, the value.
constexpr std::string_view mark = "kiln-timing ";
constexpr size_t digest_length = 32;

}  // namespace

TimingCache::TimingCache(const std::optional<std::string>& path, Log log) : log_(std::move(log)) {
  const std::string folder = cache_folder();
  path_ = path.value_or(folder.empty() ? "" : folder + "/timings");
  Blob bytes;
  try {
    if (!path_.empty()) bytes = map_file(path_);
  } catch (const Failure&) {
    return;  // Most likely it is new. If it is worse, `store` says so.
  }
  for (std::string_view rest = bytes.view(); !rest.empty();) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    if (!line.starts_with(mark) || line.size() < mark.size() + 2 * (digest_length + 1)) continue;
    line.remove_prefix(mark.size());
    const std::string_view entry = line.substr(digest_length + 1);
    if (line.starts_with(digest(entry))) {
      entries_[std::string(entry.substr(0, digest_length))] = entry.substr(digest_length + 1);
    }
  }
  // The user may have named some other file by mistake.
  if (path && bytes.size > mark.size() && bytes.view().find(mark) == std::string_view::npos) {
    log_.warning(strf("{}: is no timing cache, and is left as it is; delete it or name another file", path_));
    path_.clear();
  }
}

std::optional<std::string> TimingCache::find(const std::string& key) const {
  const auto found = entries_.find(digest(key));
  return found != entries_.end() ? std::optional(found->second) : std::nullopt;
}

void TimingCache::store(const std::string& key, const std::string& value) {
  entries_[digest(key)] = value;
  if (path_.empty()) return;
  const std::string entry = strf("{} {}", digest(key), value);
  // The line break in front keeps the line whole after one that was cut short.
  const std::string line = strf("\n{}{} {}", mark, digest(entry), entry);
  std::error_code ignored;
  std::filesystem::create_directories(native_path(path_).parent_path(), ignored);
  std::FILE* file = open_file(path_, "ab");
  bool written = file != nullptr && std::fwrite(line.data(), 1, line.size(), file) == line.size();
  written = file != nullptr && std::fclose(file) == 0 && written;
  if (written) return;
  log_.warning(strf("{}: cannot keep timings there: {}; name another file with --timing-cache", path_,
                    std::generic_category().message(errno)));
  path_.clear();
}

}  // namespace kiln
