#include "base/files.h"

#include <fmt/format.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <fstream>

#include "base/error.h"
#include "base/os.h"

namespace gradatim {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

// So that a private file stays private. A file system with no permissions is no reason to fail.
void copy_permissions(const std::filesystem::path& from, const std::filesystem::path& to) {
  std::error_code ignored;
  const std::filesystem::file_status old = status(from, ignored);
  if (is_regular_file(old)) permissions(to, old.permissions(), ignored);
}

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  std::ifstream in(path, std::ios::binary);
  std::string contents;
  // Read to the end rather than by size, which a pipe does not have.
  std::array<char, 1 << 16> block{};
  while (in.read(block.data(), block.size()) || in.gcount() > 0) {
    contents.append(block.data(), in.gcount());
  }
  if (!in.eof()) fail("cannot read {}: {}", path.string(), last_error());
  return contents;
}

void refuse_to_replace(const std::filesystem::path& path) {
  std::error_code no_such_file;
  if (exists(symlink_status(path, no_such_file)))
    fail("{} already exists; move it away, or write to another folder", path.string());
}

void replace_file(const std::filesystem::path& path,
                  const std::function<void(const std::filesystem::path& temporary)>& write) {
  static std::atomic<int> count = 0;
  const std::filesystem::path temporary =
      fmt::format("{}.{}-{}.tmp", path.string(), os::process_id(), count++);
  std::error_code error;
  try {
    write(temporary);
    copy_permissions(path, temporary);
    std::filesystem::rename(temporary, path, error);
    if (error) fail("cannot write {}: {}", path.string(), error.message());
  } catch (...) {
    std::filesystem::remove(temporary, error);
    throw;
  }
}

void write_file(const std::filesystem::path& path, const std::function<void(std::ostream&)>& write,
                Durable durable) {
  replace_file(path, [&](const std::filesystem::path& temporary) {
    std::ofstream out(temporary, std::ios::binary);
    if (out) copy_permissions(path, temporary);  // Before it holds anything.
    if (out) write(out);
    if (out) out.close();
    if (!out) fail("cannot write {}: {}", path.string(), last_error());
    if (durable == Durable::no) return;
    if (const std::error_code error = os::sync_file(temporary))
      fail("cannot write {}: {}", path.string(), error.message());
  });
}

}  // namespace gradatim
