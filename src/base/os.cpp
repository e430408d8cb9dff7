#include "base/os.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "base/error.h"
#include "base/shape.h"

namespace gradatim::os {
namespace {

// Reads cgroup v2's "QUOTA PERIOD", or v1's two files. No limit is spelled "max" or -1.
std::optional<int> quota_in(const std::filesystem::path& folder) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(ceil_div(quota, period));
}

}  // namespace

void* map_pages(std::size_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
  madvise(pages, size, MADV_HUGEPAGE);
#endif
  return pages;
}

void unmap_pages(void* pages, std::size_t size) { munmap(pages, size); }

MappedFile::MappedFile(const std::filesystem::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat status{};
  int error = 0;
  if (file < 0 || fstat(file, &status) != 0) {
    error = errno;
  } else if (S_ISDIR(status.st_mode)) {
    error = EISDIR;
  } else if (const auto size = static_cast<std::size_t>(status.st_size); size > 0) {
    void* pages = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
    if (pages == MAP_FAILED) {
      error = errno;
    } else {
      bytes_ = {static_cast<const std::byte*>(pages), size};
    }
  }
  if (file >= 0) close(file);
  if (error != 0) fail("cannot read {}: {}", path.string(), std::generic_category().message(error));
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<std::filesystem::path> cache_home() {
  if (auto folder = environment("XDG_CACHE_HOME")) return *folder;
  if (auto home = environment("HOME")) return std::filesystem::path(*home) / ".cache";
  return std::nullopt;
}

std::optional<int> processor_quota() {
  std::optional<int> least = quota_in("/sys/fs/cgroup/cpu");
  // Under cgroup v2, every ancestor's quota applies too.
  std::filesystem::path group = "/";
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (line.starts_with("0::/")) group = line.substr(3);
  }
  for (;; group = group.parent_path()) {
    if (const auto quota = quota_in("/sys/fs/cgroup" / group.relative_path())) {
      least = std::min(*quota, least.value_or(*quota));
    }
    if (!group.has_relative_path()) return least;
  }
}

int process_id() { return getpid(); }

std::int64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return usage.ru_maxrss;
#else
  return usage.ru_maxrss * 1024;
#endif
}

bool stderr_is_terminal() { return isatty(STDERR_FILENO) != 0; }

}  // namespace gradatim::os
