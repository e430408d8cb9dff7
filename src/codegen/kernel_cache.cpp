#include "codegen/kernel_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/os.h"

namespace gradatim::codegen {
namespace {

namespace fs = std::filesystem;

constexpr int kFormatVersion = 1;
constexpr std::string_view kExtension = ".kernel";

std::string header(Hash key, std::string_view object) {
  return fmt::format("gradatim-kernel {} {} {}\n", kFormatVersion, key.hex(),
                     hash_bytes(object).hex());
}

// Kernels are small, so the unused end of a file's last block counts.
std::uintmax_t size_on_disk(std::uintmax_t size) {
  constexpr std::uintmax_t kBlock = 4096;
  return (size + kBlock - 1) / kBlock * kBlock;
}

// An entry, or the temporary file of a writer that may have died.
bool is_ours(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.find(kExtension) == Hash().hex().size() &&
         (name.ends_with(kExtension) || name.ends_with(".tmp"));
}

struct Entry {
  fs::path path;
  fs::file_time_type used;
  std::uintmax_t size = 0;
};

std::vector<Entry> entries_newest_first(const fs::path& folder) {
  std::vector<Entry> entries;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    if (!is_ours(file.path())) continue;
    // Another process may remove a file at any moment.
    std::error_code gone;
    const fs::file_time_type used = file.last_write_time(gone);
    const std::uintmax_t size = file.file_size(gone);
    if (!gone) entries.push_back({.path = file.path(), .used = used, .size = size_on_disk(size)});
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  return entries;
}

void warn(std::string_view cause) {
  std::cerr << fmt::format(
      "gradatim: warning: compiled kernels will not be kept for the next run ({}); set "
      "GRADATIM_CACHE_DIR to a folder that you can write\n",
      cause);
}

}  // namespace

KernelCache::KernelCache(fs::path folder, std::uintmax_t capacity)
    : folder_(std::move(folder)), capacity_(capacity) {}

fs::path KernelCache::entry_path(Hash key) const { return folder_ / key.hex().append(kExtension); }

std::optional<std::string> KernelCache::read(Hash key) const {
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
  std::string object = entry.substr(entry.find('\n') + 1);
  if (!entry.starts_with(header(key, object))) return std::nullopt;
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
  return object;
}

void KernelCache::write(Hash key, std::string_view object) {
  const std::string entry = header(key, object).append(object);
  const std::uintmax_t size = size_on_disk(entry.size());
  const std::scoped_lock lock(mutex_);
  try {
    // Whoever can write an entry can run code in this process.
    if (fs::create_directories(folder_)) fs::permissions(folder_, fs::perms::owner_all);
    if (size > room_) make_room();
    room_ -= std::min(size, room_);
    write_file(entry_path(key), [&](std::ostream& out) { out << entry; });
  } catch (const std::runtime_error& error) {
    if (!std::exchange(warned_, true)) warn(error.what());
  }
}

// Frees an eighth of the capacity, so that most writes need not list the folder.
void KernelCache::make_room() {
  room_ = capacity_ / 8;
  std::uintmax_t total = room_;
  for (const Entry& entry : entries_newest_first(folder_)) {
    total += entry.size;
    std::error_code ignored;
    if (total > capacity_) fs::remove(entry.path, ignored);
  }
}

std::unique_ptr<KernelCache> open_kernel_cache() {
  if (const auto folder = os::environment("GRADATIM_CACHE_DIR")) {
    return std::make_unique<KernelCache>(fs::path(*folder) / "kernels");
  }
  if (const auto home = os::cache_home()) {
    return std::make_unique<KernelCache>(*home / "gradatim" / "kernels");
  }
  warn("HOME is not set");
  return nullptr;
}

std::string cached_code(Hash key, const std::function<std::string()>& compile) {
  // Never destroyed: a static object's destructor may still compile a kernel.
  static KernelCache* const cache = open_kernel_cache().release();
  if (std::optional<std::string> kept = cache != nullptr ? cache->read(key) : std::nullopt)
    return *std::move(kept);
  std::string code = compile();
  if (cache != nullptr) cache->write(key, code);
  return code;
}

}  // namespace gradatim::codegen
