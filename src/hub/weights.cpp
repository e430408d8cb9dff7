#include "hub/weights.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/dtype.h"
#include "base/error.h"
#include "hub/model_config.h"
#include "hub/multimodal.h"
#include "hub/text_file.h"

namespace gradatim::hub {
namespace {

namespace fs = std::filesystem;

constexpr const char* kIndexFile = "model.safetensors.index.json";

constexpr std::array<std::string_view, 9> kWeightExtensions = {
    ".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".msgpack", ".onnx"};

// A folder with no weights means random ones, so weights in an unsupported format must be an error.
void check_for_other_weights(const fs::path& folder) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const fs::path file = entry.path().filename();
    if (std::ranges::count(kWeightExtensions, file.extension().string()) > 0 ||
        file.string().starts_with(kWeightsFile)) {
      fail(
          "the model '{}' has {}, but neither {} nor {}; save it with transformers' "
          "save_pretrained",
          folder.string(), file.string(), kWeightsFile, kIndexFile);
    }
  }
  if (error) fail("cannot read {}: {}", folder.string(), error.message());
}

}  // namespace

std::optional<Weights> Weights::find(const Repository& repository) {
  const std::optional<std::string> named = named_weights_file(repository);
  const bool names_index = named && named->ends_with(".json");
  if (named) repository.get(*named);  // It must be there, whatever other weights are.
  if (const auto file =
          names_index ? std::nullopt : repository.find(named.value_or(kWeightsFile))) {
    Weights weights(*file);
    for (const std::string& name : weights.shards_.emplace_back(*file).names())
      weights.add(name, 0);
    return weights;
  }
  if (const auto index = repository.find(named.value_or(kIndexFile))) {
    Weights weights(*index);
    weights.add_shards(repository);
    return weights;
  }
  if (repository.is_offline()) {
    fail("the cache has no weights for '{}'; load it once while the Hub can be reached",
         repository.name());
  }
  if (!repository.is_folder()) {
    fail(
        "the model '{}' has neither {} nor {}; save it to a folder with transformers' "
        "save_pretrained",
        repository.name(), kWeightsFile, kIndexFile);
  }
  check_for_other_weights(repository.name());
  return std::nullopt;
}

void Weights::add(const std::string& stored_name, std::size_t shard) {
  const std::optional<std::string> name = name_in_text_model(stored_name);
  if (name && !places_.emplace(*name, Place{shard, stored_name}).second) {
    fail("{} holds both {} and {}, which are one weight; save the model again", source_.string(),
         stored_name, place(*name).stored_name);
  }
}

void Weights::add_shards(const Repository& repository) {
  nlohmann::json index = read_json(source_);
  const nlohmann::json& files = index["weight_map"];
  if (!files.is_object() || !std::ranges::all_of(files, &nlohmann::json::is_string)) {
    fail("{} has no weight_map from tensor names to file names", source_.string());
  }
  std::map<std::string, std::size_t> opened;
  for (const auto& [name, file] : files.items()) {
    const auto [entry, is_new] = opened.emplace(file.get<std::string>(), shards_.size());
    if (is_new) shards_.emplace_back(repository.get(entry->first));
    if (!shards_[entry->second].contains(name)) {
      fail("{} puts tensor '{}' in {}, which lacks it; download or save the model again",
           source_.string(), name, entry->first);
    }
    add(name, entry->second);
  }
}

std::vector<std::string> Weights::names() const {
  std::vector<std::string> names;
  names.reserve(places_.size());
  for (const auto& [name, place] : places_) names.push_back(name);
  return names;
}

const Weights::Place& Weights::place(const std::string& name) const {
  const auto found = places_.find(name);
  if (found == places_.end()) fail("{} has no tensor '{}'", source_.string(), name);
  return found->second;
}

safetensors::TensorInfo Weights::info(const std::string& name) const {
  safetensors::TensorInfo stored = shards_[place(name).shard].info(place(name).stored_name);
  stored.name = name;
  return stored;
}

std::vector<std::byte> Weights::read(const std::string& name) const {
  std::vector<std::byte> bytes(info(name).size_in_bytes());
  read(name, bytes);
  return bytes;
}

void Weights::read(const std::string& name, std::span<std::byte> bytes) const {
  constexpr std::size_t kSampleBytes = 4096;
  shards_[place(name).shard].read(place(name).stored_name, bytes);
  const std::string_view elements(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  seen_[name] = {hash_bytes(elements), hash_bytes(elements.substr(0, kSampleBytes))};
}

Fingerprint Weights::fingerprint() const {
  Hasher whole;
  Hasher sampled;
  for (const std::string& name : names()) {
    if (!seen_.contains(name)) read(name);
    const safetensors::TensorInfo tensor = info(name);
    whole.add(name);
    whole.add(to_string(tensor.dtype));
    whole.add(tensor.shape);
    whole.add(seen_.at(name).whole);
    sampled.add(seen_.at(name).sampled);
  }
  return {whole.finish(), sampled.finish()};
}

}  // namespace gradatim::hub
