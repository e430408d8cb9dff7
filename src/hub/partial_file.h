#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string_view>

namespace gradatim::hub {

// A download in progress. It lies beside its destination as NAME.incomplete, and outlives the
// process, so that a later one can resume it.
class PartialFile {
 public:
  explicit PartialFile(std::filesystem::path place);
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  // Leaves no empty file behind.
  ~PartialFile();

  const std::filesystem::path& path() const { return path_; }
  std::int64_t size() const { return size_; }

  void append(std::string_view bytes);
  // Starts again from nothing.
  void discard();
  // Syncs the file to disk, and renames it to its destination.
  void commit();

 private:
  void open();
  [[noreturn]] void fail_to_write(std::error_code error) const;

  std::filesystem::path place_;
  std::filesystem::path path_;
  std::fstream stream_;
  std::int64_t size_ = 0;
};

}  // namespace gradatim::hub
