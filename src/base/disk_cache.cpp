#include "base/disk_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/os.h"

namespace gradatim {
namespace {

namespace fs = std::filesystem;

constexpr int kFormatVersion = 1;

// Kernels are small, so the unused end of a file's last block counts.
std::uintmax_t size_on_disk(std::uintmax_t size) {
  constexpr std::uintmax_t kBlock = 4096;
  return (size + kBlock - 1) / kBlock * kBlock;
}

// An entry, or the temporary file of a writer that may have died.
bool is_ours(const fs::path& path, const std::string& extension) {
  const std::string name = path.filename().string();
  return name.find(extension) == Hash().hex().size() &&
         (name.ends_with(extension) || name.ends_with(".tmp"));
}

struct Entry {
  fs::path path;
  fs::file_time_type used;
  std::uintmax_t size = 0;
};

std::vector<Entry> entries_newest_first(const fs::path& folder, const std::string& extension) {
  std::vector<Entry> entries;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    if (!is_ours(file.path(), extension)) continue;
    // Another process may remove a file at any moment.
    std::error_code gone;
    const fs::file_time_type used = file.last_write_time(gone);
    const std::uintmax_t size = file.file_size(gone);
    if (!gone) entries.push_back({.path = file.path(), .used = used, .size = size_on_disk(size)});
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  return entries;
}

void warn(std::string_view kind, std::string_view cause) {
  std::cerr << fmt::format(
      "gradatim: warning: compiled {}s will not be kept for the next run ({}); set "
      "GRADATIM_CACHE_DIR to a folder that you can write\n",
      kind, cause);
}

}  // namespace

std::unique_ptr<DiskCache> DiskCache::open(const std::string& kind) {
  if (const auto folder = os::environment("GRADATIM_CACHE_DIR"))
    return std::make_unique<DiskCache>(kind, fs::path(*folder) / (kind + "s"));
  if (const auto home = os::cache_home())
    return std::make_unique<DiskCache>(kind, *home / "gradatim" / (kind + "s"));
  warn(kind, "HOME is not set");
  return nullptr;
}

DiskCache::DiskCache(std::string kind, fs::path folder, std::uintmax_t capacity)
    : kind_(std::move(kind)), folder_(std::move(folder)), capacity_(capacity) {}

fs::path DiskCache::entry_path(Hash key) const { return folder_ / (key.hex() + "." + kind_); }

std::string DiskCache::header(Hash key, std::string_view contents) const {
  return fmt::format("gradatim-{} {} {} {}\n", kind_, kFormatVersion, key.hex(),
                     hash_bytes(contents).hex());
}

std::optional<std::string> DiskCache::read(Hash key) const {
  const fs::path path = entry_path(key);
  std::error_code error;
  // This fails on anything but a regular file.
  const std::uintmax_t size = fs::file_size(path, error);
  if (error || size > capacity_) return std::nullopt;

  std::string entry;
  try {
    entry = read_file(path);
  } catch (const Error&) {
    return std::nullopt;
  }
  const std::string_view whole = entry;
  const std::size_t start = whole.find('\n') + 1;
  if (whole.substr(0, start) != header(key, whole.substr(start))) return std::nullopt;
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
  entry.erase(0, start);
  return entry;
}

void DiskCache::write(Hash key, std::string_view contents) {
  const std::string first_line = header(key, contents);
  const std::uintmax_t size = size_on_disk(first_line.size() + contents.size());
  if (size > capacity_) return;
  const std::scoped_lock lock(mutex_);
  try {
    // Whoever can write an entry can run code in this process.
    if (fs::create_directories(folder_)) fs::permissions(folder_, fs::perms::owner_all);
    if (size > room_) make_room(size);
    room_ -= size;
    write_file(entry_path(key), [&](std::ostream& out) { out << first_line << contents; });
  } catch (const std::runtime_error& error) {
    if (!std::exchange(warned_, true)) warn(kind_, error.what());
  }
}

// Frees at least an eighth of the capacity, so that most writes need not list the folder.
void DiskCache::make_room(std::uintmax_t needed) {
  room_ = std::max(capacity_ / 8, needed);
  std::uintmax_t total = room_;
  for (const Entry& entry : entries_newest_first(folder_, "." + kind_)) {
    total += entry.size;
    std::error_code ignored;
    if (total > capacity_) fs::remove(entry.path, ignored);
  }
}

}  // namespace gradatim
