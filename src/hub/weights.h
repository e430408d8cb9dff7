#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/hash.h"
#include "export/safetensors.h"
#include "hub/repository.h"

namespace gradatim::hub {

inline constexpr const char* kWeightsFile = "model.safetensors";

// Tells one set of weights from another.
struct Fingerprint {
  // Of every tensor's name, dtype, shape and elements.
  Hash whole;
  // Of every tensor's first 4 KiB, which is all that a trainer.json of version 1 has.
  Hash sampled;
};

// A text model's tensors by name, from model.safetensors or from the shards that its index lists.
// If the files hold a vision tower too, the names are those that the text model has by itself.
class Weights {
 public:
  // Nothing for a folder with no weights at all. Weights in another format are an Error, and so is
  // a model from the Hub that has none.
  static std::optional<Weights> find(const Repository& repository);

  // The one file, or the index.
  const std::filesystem::path& source() const { return source_; }
  // Sorted.
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const { return places_.contains(name); }

  safetensors::TensorInfo info(const std::string& name) const;
  // These fail if the file has changed since it was opened. `bytes` has the tensor's size.
  std::vector<std::byte> read(const std::string& name) const;
  void read(const std::string& name, std::span<std::byte> bytes) const;
  // Of the very bytes that `read` gave. It reads only the tensors that were never asked for.
  Fingerprint fingerprint() const;

 private:
  explicit Weights(std::filesystem::path source) : source_(std::move(source)) {}

  struct Place {
    std::size_t shard = 0;
    std::string stored_name;
  };

  const Place& place(const std::string& name) const;
  void add(const std::string& stored_name, std::size_t shard);
  void add_shards(const Repository& repository);

  std::filesystem::path source_;
  std::vector<safetensors::Reader> shards_;
  std::map<std::string, Place> places_;
  // Of the elements of each tensor that has been read.
  mutable std::map<std::string, Fingerprint> seen_;
};

}  // namespace gradatim::hub
