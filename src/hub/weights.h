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

// A model's tensors by name, from model.safetensors or from the shards that its index lists.
class Weights {
 public:
  // Nothing for a folder with no weights at all. Weights in another format are an Error, and so is
  // a model from the Hub that has none.
  static std::optional<Weights> find(const Repository& repository);

  // Sorted.
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const { return shard_of_.contains(name); }

  safetensors::TensorInfo info(const std::string& name) const { return shard(name).info(name); }
  std::vector<std::byte> read(const std::string& name) const { return shard(name).read(name); }
  // A hash of the first bytes of every tensor, which cheaply tells one set of weights from another.
  Hash fingerprint() const;
  // The file that holds a tensor.
  const safetensors::Reader& shard(const std::string& name) const;

 private:
  explicit Weights(std::filesystem::path source) : source_(std::move(source)) {}

  void add_shards(const Repository& repository);

  std::filesystem::path source_;  // The one file, or the index.
  std::vector<safetensors::Reader> shards_;
  std::map<std::string, std::size_t> shard_of_;
};

}  // namespace gradatim::hub
