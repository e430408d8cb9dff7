#include "export/safetensors.h"

#include <cerrno>

#include "base/error.h"

namespace gradatim::safetensors {

Reader::Reader(std::filesystem::path path) : path_(std::move(path)) {
  try {
    std::error_code error;
    written_at_ = std::filesystem::last_write_time(path_, error);
    const auto size = static_cast<std::int64_t>(std::filesystem::file_size(path_, error));
    if (error) fail("{}", error.message());
    file_.open(path_, std::ios::binary);
    if (!file_) fail("{}", std::generic_category().message(errno));

    const auto read = [&](std::span<std::byte> bytes) {
      if (!read_next(bytes)) fail("it has changed since it was opened");
    };
    header_ = read_header(read, size);
  } catch (const Error& error) {
    fail("cannot read {}: {}", path_.string(), error.what());
  }
}

bool Reader::read_next(std::span<std::byte> bytes) const {
  return !file_.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes)).fail();
}

// A file that has only lost its name still reads as it was.
bool Reader::has_changed() const {
  std::error_code is_gone;
  return std::filesystem::last_write_time(path_, is_gone) != written_at_ && !is_gone;
}

std::vector<std::string> Reader::names() const {
  std::vector<std::string> names;
  names.reserve(header_.entries.size());
  for (const auto& [name, entry] : header_.entries) names.push_back(name);
  return names;
}

TensorInfo Reader::info(const std::string& name) const {
  if (!contains(name)) fail("{} has no tensor '{}'", path_.string(), name);
  const Entry& entry = header_.entries.at(name);
  if (!entry.dtype) {
    fail("tensor '{}' in {} has the unsupported dtype {}; convert it to F32, BF16 or F16", name,
         path_.string(), entry.dtype_name);
  }
  return {name, *entry.dtype, entry.shape};
}

std::vector<std::byte> Reader::read(const std::string& name) const {
  std::vector<std::byte> bytes(info(name).size_in_bytes());
  read(name, bytes);
  return bytes;
}

void Reader::read(const std::string& name, std::span<std::byte> bytes) const {
  const DType dtype = info(name).dtype;
  file_.clear();
  file_.seekg(header_.size + header_.entries.at(name).begin);
  if (!read_next(bytes) || has_changed()) {
    fail(
        "cannot read tensor '{}': {} has changed since it was opened; try again once it is written",
        name, path_.string());
  }
  normalize(dtype, bytes);
}

void write(const std::filesystem::path& path, const std::vector<TensorInfo>& tensors,
           const TensorSource& source, Metadata metadata, Durable durable) {
  const TensorBlocks blocks = [&](std::size_t index) {
    const auto data = std::make_shared<Storage>(tensors[index].size_in_bytes());
    const std::span bytes(data->data(), data->size());
    std::ranges::fill(bytes, std::byte{0});
    source(index, bytes);
    return BlockReader(data, data->size());
  };
  write(path, tensors, blocks, std::move(metadata), durable);
}

void write(const std::filesystem::path& path, const std::vector<TensorInfo>& tensors,
           const TensorBlocks& source, Metadata metadata, Durable durable) {
  metadata.emplace("format", "pt");
  std::string header;
  try {
    header = make_header(tensors, metadata);
  } catch (const Error& error) {
    fail("cannot write {}: {}", path.string(), error.what());
  }

  const auto contents = [&](std::ostream& out) {
    out << header;
    for (const std::size_t index : storage_order(tensors)) {
      if (!out) return;
      for (BlockReader blocks = source(index); !blocks.is_done();) {
        const std::span<const std::byte> bytes = blocks.next();
        out.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
      }
    }
  };
  write_file(path, contents, durable);
}

}  // namespace gradatim::safetensors
