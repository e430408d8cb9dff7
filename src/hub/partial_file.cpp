#include "hub/partial_file.h"

#include <cerrno>
#include <utility>

#include "base/error.h"
#include "base/os.h"

namespace gradatim::hub {

namespace fs = std::filesystem;

PartialFile::PartialFile(fs::path place)
    : place_(std::move(place)), path_(place_.string() + ".incomplete") {
  open();
}

PartialFile::~PartialFile() {
  std::error_code missing;
  if (fs::file_size(path_, missing) == 0) fs::remove(path_, missing);
}

// The stream keeps its own position instead of appending. Where locks do not reach from one
// machine to another, two writers then put the same bytes in the same places.
void PartialFile::open() {
  std::ofstream(path_, std::ios::app).close();
  stream_.open(path_, std::ios::in | std::ios::out | std::ios::binary | std::ios::ate);
  if (!stream_) fail_to_write({errno, std::generic_category()});
  size_ = stream_.tellp();
}

void PartialFile::append(std::string_view bytes) {
  if (!(stream_ << bytes << std::flush)) fail_to_write({errno, std::generic_category()});
  size_ += std::ssize(bytes);
}

void PartialFile::discard() {
  stream_.close();
  std::error_code error;
  fs::remove(path_, error);
  if (error) fail_to_write(error);
  open();
}

void PartialFile::commit() {
  std::error_code error = os::sync_file(path_);
  if (!error) fs::rename(path_, place_, error);
  if (error) fail_to_write(error);
}

void PartialFile::fail_to_write(std::error_code error) const {
  fail("cannot write {}: {}; free some space, or set HF_HUB_CACHE to another folder",
       path_.string(), error.message());
}

}  // namespace gradatim::hub
