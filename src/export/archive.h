// Zip archives, read and written as streams. Errors speak of the archive as "it".
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <vector>

struct zip;
struct zip_file;

namespace gradatim::archive {

inline constexpr std::int64_t kMaxMembers = 8192;
// A member that is larger than kSmallMember may be compressed at most this many times.
inline constexpr std::uint64_t kMaxCompression = 100;
inline constexpr std::uint64_t kSmallMember = std::uint64_t{1} << 20;

// One member, to be read from start to end. It must not outlive its Reader.
class Stream {
 public:
  std::int64_t size() const { return size_; }
  // The read that reaches the end also checks the member's checksum.
  void read(std::span<std::byte> bytes);
  std::string read_all();

 private:
  friend class Reader;
  Stream(zip_file* file, std::string name, std::int64_t size);
  [[noreturn]] void fail_corrupt() const;

  std::unique_ptr<zip_file, int (*)(zip_file*)> file_;
  std::string name_;
  std::int64_t size_;
  std::int64_t left_;
};

class Reader {
 public:
  explicit Reader(const std::filesystem::path& path);

  bool contains(const std::string& name) const;
  Stream open(const std::string& name) const;

 private:
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  std::uint64_t file_size_ = 0;
};

struct Member {
  std::string name;
  std::int64_t size = 0;
  // Called for one block after another, until they come to `size`. Each lasts until the next call.
  std::function<std::span<const std::byte>()> next_block;
};

// With no compression and no dates, so equal members give equal files.
void write(const std::filesystem::path& path, const std::vector<Member>& members);

}  // namespace gradatim::archive
