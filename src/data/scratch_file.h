#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>

namespace gradatim::data {

// A file with no name, which the system reclaims however the process ends. It lies in TMPDIR, or
// else in /var/tmp, since /tmp is often memory. It is written first, and then read.
class ScratchFile {
 public:
  ScratchFile();

  std::int64_t size() const { return size_; }

  void append(std::span<const std::byte> bytes);
  // Ends the writing. A full disk is an Error here at the latest.
  void flush();
  void read(std::int64_t offset, std::span<std::byte> bytes) const;

 private:
  void check(bool succeeded) const;

  std::filesystem::path folder_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  std::int64_t size_ = 0;
};

}  // namespace gradatim::data
