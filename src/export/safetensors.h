// Files in the safetensors format: a header, then each tensor's bytes in row-major order.
#pragma once

#include <filesystem>
#include <fstream>

#include "base/block_reader.h"
#include "base/files.h"
#include "export/safetensors_header.h"

namespace gradatim::safetensors {

// An open file whose header has been checked. Tensors are copied out rather than mapped, and a read
// fails if the file has changed since it was opened. Use it from one thread at a time.
class Reader {
 public:
  explicit Reader(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  const Metadata& metadata() const { return header_.metadata; }
  // Sorted.
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const { return header_.entries.contains(name); }

  // These throw if there is no such tensor, or if DType has no name for its elements.
  TensorInfo info(const std::string& name) const;
  std::vector<std::byte> read(const std::string& name) const;
  // `bytes` has the tensor's size.
  void read(const std::string& name, std::span<std::byte> bytes) const;

 private:
  bool read_next(std::span<std::byte> bytes) const;
  bool has_changed() const;

  std::filesystem::path path_;
  std::filesystem::file_time_type written_at_;
  mutable std::ifstream file_;
  Header header_;
};

// Fills `bytes` with the elements of the tensor at `index`.
using TensorSource = std::function<void(std::size_t index, std::span<std::byte> bytes)>;

// Writes `tensors`, asking `source` for one at a time. A failure leaves `path` as it was.
// The metadata gains format=pt, which transformers looks for.
void write(const std::filesystem::path& path, const std::vector<TensorInfo>& tensors,
           const TensorSource& source, Metadata metadata = {}, Durable durable = Durable::no);

// The same for elements that are in a Storage already, of which it makes no whole copy.
using TensorBlocks = std::function<BlockReader(std::size_t index)>;
void write(const std::filesystem::path& path, const std::vector<TensorInfo>& tensors,
           const TensorBlocks& source, Metadata metadata = {}, Durable durable = Durable::no);

}  // namespace gradatim::safetensors
