#include "export/archive.h"

#include <zip.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <fstream>

#include "base/error.h"

namespace gradatim::archive {
namespace {

// 1 January 1980, the first that the format has.
constexpr zip_uint16_t kFirstDate = 1 << 5 | 1;

std::string message_for(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string message = zip_error_strerror(&error);
  zip_error_fini(&error);
  return message;
}

// An archive's index is at its end, so libzip takes a truncated archive for some other file.
[[noreturn]] void refuse(const std::filesystem::path& path, int code) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("{}", std::generic_category().message(errno));
  std::string start(8, ' ');
  file.read(start.data(), std::ssize(start));
  if (start == "version ") fail("it is a Git LFS pointer; run `git lfs pull` in its folder");
  if (!start.starts_with("PK")) fail("it is not a step file, which is a zip archive");
  if (code == ZIP_ER_NOZIP || code == ZIP_ER_TRUNCATED_ZIP)
    fail("it is truncated; copy or save it again");
  fail("it is truncated or corrupt ({}); copy or save it again", message_for(code));
}

// Feeds one member to libzip, which as C code must not be unwound through.
class Source {
 public:
  Source(const Member& member, std::exception_ptr& failure) : member_(member), failure_(failure) {}

  static zip_int64_t serve(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    Source& source = *static_cast<Source*>(self);
    try {
      return source.answer(data, size, command);
    } catch (...) {
      source.failure_ = std::current_exception();
      return -1;
    }
  }

 private:
  zip_int64_t answer(void* data, zip_uint64_t size, zip_source_cmd_t command) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_READABLE;
      case ZIP_SOURCE_READ: return read(static_cast<std::byte*>(data), size);
      case ZIP_SOURCE_STAT: {
        auto* stat = static_cast<zip_stat_t*>(data);
        zip_stat_init(stat);
        stat->size = member_.size;
        stat->valid = ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      }
      case ZIP_SOURCE_ERROR: {
        const zip_error_t error{.zip_err = ZIP_ER_CANCELLED};
        return zip_error_to_data(&error, data, size);
      }
      default: return 0;
    }
  }

  zip_int64_t read(std::byte* to, std::size_t room) {
    while (block_.empty() && left_ > 0) {
      block_ = member_.next_block();
      left_ -= std::ssize(block_);
    }
    const std::size_t count = std::min(room, block_.size());
    std::copy_n(block_.data(), count, to);
    block_ = block_.subspan(count);
    return static_cast<zip_int64_t>(count);
  }

  const Member& member_;
  std::exception_ptr& failure_;
  std::int64_t left_ = member_.size;
  std::span<const std::byte> block_;
};

bool add(zip_t* archive, const std::string& name, Source& from) {
  zip_source_t* source = zip_source_function(archive, Source::serve, &from);
  const zip_int64_t index = zip_file_add(archive, name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) zip_source_free(source);
  return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(archive, index, 0, kFirstDate, 0) == 0;
}

}  // namespace

Stream::Stream(zip_file* file, std::string name, std::int64_t size)
    : file_(file, zip_fclose), name_(std::move(name)), size_(size), left_(size) {}

void Stream::read(std::span<std::byte> bytes) {
  if (zip_fread(file_.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) fail_corrupt();
  left_ -= std::ssize(bytes);
  std::byte beyond{};
  if (left_ == 0 && zip_fread(file_.get(), &beyond, 1) != 0) fail_corrupt();
}

std::string Stream::read_all() {
  std::string text(left_, ' ');
  read(std::as_writable_bytes(std::span(text)));
  return text;
}

void Stream::fail_corrupt() const {
  const bool has_reason = zip_error_code_zip(zip_file_get_error(file_.get())) != ZIP_ER_OK;
  fail("its {} is corrupt ({}); copy or save it again", name_,
       has_reason ? zip_file_strerror(file_.get()) : "Wrong size");
}

Reader::Reader(const std::filesystem::path& path) : archive_(nullptr, zip_discard) {
  std::error_code error;
  file_size_ = std::filesystem::file_size(path, error);
  if (error) fail("{}", error.message());
  if (file_size_ == 0) fail("it is empty; copy or save it again");

  int code = 0;
  archive_.reset(zip_open(path.c_str(), ZIP_RDONLY | ZIP_CHECKCONS, &code));
  if (!archive_) refuse(path, code);
  const zip_int64_t members = zip_get_num_entries(archive_.get(), 0);
  if (members > kMaxMembers) fail("it has {} members, and the limit is {}", members, kMaxMembers);
}

bool Reader::contains(const std::string& name) const {
  return zip_name_locate(archive_.get(), name.c_str(), 0) >= 0;
}

Stream Reader::open(const std::string& name) const {
  zip_stat_t stat;
  if (zip_stat(archive_.get(), name.c_str(), 0, &stat) != 0) fail("it has no {}", name);
  if (stat.comp_size > file_size_) fail("its {} is larger than the whole file", name);
  if (stat.size > std::max(kSmallMember, stat.comp_size * kMaxCompression)) {
    fail(
        "its {} is compressed from {} bytes to {}, and the limit is {} times; zip it again with -0",
        name, stat.size, stat.comp_size, kMaxCompression);
  }
  zip_file_t* file = zip_fopen_index(archive_.get(), stat.index, 0);
  if (file == nullptr) fail("its {} cannot be opened ({})", name, zip_strerror(archive_.get()));
  return {file, name, static_cast<std::int64_t>(stat.size)};
}

void write(const std::filesystem::path& path, const std::vector<Member>& members) {
  std::exception_ptr failure;
  std::deque<Source> sources;
  int code = 0;
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, &code), zip_discard);
  if (!archive) fail("{}", message_for(code));

  const bool are_added = std::ranges::all_of(members, [&](const Member& member) {
    return add(archive.get(), member.name, sources.emplace_back(member, failure));
  });
  if (are_added && zip_close(archive.get()) == 0) {
    std::ignore = archive.release();  // Closing has freed it.
    return;
  }
  if (failure) std::rethrow_exception(failure);
  const zip_error_t* error = zip_get_error(archive.get());
  const bool is_systems = zip_error_system_type(error) == ZIP_ET_SYS;
  fail("{}", is_systems ? std::generic_category().message(zip_error_code_system(error))
                        : zip_strerror(archive.get()));
}

}  // namespace gradatim::archive
