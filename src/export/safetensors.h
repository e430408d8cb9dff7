// The safetensors format: a length, a JSON header, then each tensor's bytes in row-major order.
#pragma once

#include <gradatim/base.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <span>

namespace gradatim::safetensors {

struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  Shape shape;

  std::size_t size_in_bytes() const;
};

using Metadata = std::map<std::string, std::string>;

// An open file whose header has been checked. Tensors are copied out rather than mapped, so the
// file adds nothing to the process's resident memory. Use it from one thread at a time.
class Reader {
 public:
  explicit Reader(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  const Metadata& metadata() const { return metadata_; }
  // Sorted.
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const { return entries_.contains(name); }

  // These throw if there is no such tensor, or if DType has no name for its elements.
  TensorInfo info(const std::string& name) const;
  std::vector<std::byte> read(const std::string& name) const;

 private:
  struct Entry {
    std::string dtype;  // As the file spells it.
    Shape shape;
    std::int64_t begin = 0;  // From the end of the header.
    std::int64_t end = 0;
  };

  void parse_header(const std::string& text);
  void add_entry(const std::string& name, const nlohmann::json& fields);
  void check_layout(std::int64_t data_size) const;

  std::filesystem::path path_;
  mutable std::ifstream file_;
  std::int64_t data_start_ = 0;
  std::map<std::string, Entry> entries_;
  Metadata metadata_;
};

// Fills `bytes` with the elements of the tensor at `index`.
using TensorSource = std::function<void(std::size_t index, std::span<std::byte> bytes)>;

// Writes `tensors`, asking `source` for one at a time. A failure leaves `path` as it was.
// The metadata gains format=pt, which transformers looks for.
void write(const std::filesystem::path& path, const std::vector<TensorInfo>& tensors,
           const TensorSource& source, Metadata metadata = {});

}  // namespace gradatim::safetensors
