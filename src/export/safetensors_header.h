// The header of the safetensors format: a length, then JSON that says where each tensor's bytes
// lie.
#pragma once

#include <gradatim/base.h>

#include <functional>
#include <map>
#include <optional>
#include <span>

namespace gradatim::safetensors {

struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  Shape shape;

  std::size_t size_in_bytes() const;
};

using Metadata = std::map<std::string, std::string>;

struct Entry {
  // As the file spells it, and as we do if we have such a type.
  std::string dtype_name;
  std::optional<DType> dtype;
  Shape shape;
  // From the end of the header.
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

// Its entries tile the rest of the file exactly.
struct Header {
  // With the length.
  std::int64_t size = 0;
  std::map<std::string, Entry> entries;
  Metadata metadata;
};

// Fills `bytes` with what comes next in a file.
using ReadNext = std::function<void(std::span<std::byte> bytes)>;

// Reads and checks the start of a file of this size. Its errors speak of the file as "it".
Header read_header(const ReadNext& read, std::int64_t file_size);

// All that comes before the tensors, which follow in `storage_order`.
std::string make_header(const std::vector<TensorInfo>& tensors, const Metadata& metadata);
std::vector<std::size_t> storage_order(const std::vector<TensorInfo>& tensors);

// In a file any byte but 0 is true, and compiled code expects 1.
void normalize(DType dtype, std::span<std::byte> elements);

}  // namespace gradatim::safetensors
