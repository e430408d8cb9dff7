#include "data/scratch_file.h"

#include <fmt/format.h>

#include <cerrno>
#include <random>
#include <vector>

#include "base/error.h"
#include "base/os.h"

namespace gradatim::data {
namespace {

std::vector<std::filesystem::path> scratch_folders() {
  if (const auto chosen = os::environment("TMPDIR")) return {*chosen};
  // Containers often have a read-only /var.
  return {"/var/tmp", "/tmp"};
}

}  // namespace

ScratchFile::ScratchFile() {
  const std::string name = fmt::format("gradatim-{}-{}", os::process_id(), std::random_device()());
  for (const std::filesystem::path& folder : scratch_folders()) {
    folder_ = folder;
    const std::filesystem::path path = folder / name;
    file_.reset(std::fopen(path.c_str(), "w+bx"));
    if (file_) {
      check(std::remove(path.c_str()) == 0);
      return;
    }
  }
  check(false);
}

void ScratchFile::append(std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  check(std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
  size_ += std::ssize(bytes);
}

void ScratchFile::flush() { check(std::fflush(file_.get()) == 0); }

void ScratchFile::read(std::int64_t offset, std::span<std::byte> bytes) const {
  if (bytes.empty()) return;
  check(std::fseek(file_.get(), offset, SEEK_SET) == 0 &&
        std::fread(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
}

void ScratchFile::check(bool succeeded) const {
  if (succeeded) return;
  const std::string cause = std::generic_category().message(errno);
  fail("cannot keep the tokenized data in {}: {}; set TMPDIR to a folder with room",
       folder_.string(), cause);
}

}  // namespace gradatim::data
