#include "export/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/dtype.h"
#include "base/error.h"
#include "base/files.h"
#include "base/os.h"
#include "base/shape.h"
#include "export/json_field.h"

namespace gradatim::ckpt {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFormat = "gradatim-checkpoint";
constexpr const char* kManifest = "checkpoint.json";
constexpr std::uintmax_t kMaxManifestBytes = std::uintmax_t{64} << 20;
constexpr int kMaxDepth = 16;
// A job may have more ranks than a process may open files.
constexpr std::size_t kMaxOpenFiles = 128;

fs::path rank_file(const fs::path& folder, int rank) {
  return folder / fmt::format("rank-{}.safetensors", rank);
}

std::string key_for(const std::string& name) { return "xxh128." + name; }

Hash hash_of(std::span<const std::byte> bytes) {
  return hash_bytes({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

// Ties a file's own hashes to the manifest, so that a file of another checkpoint is refused.
Hash hash_of(const safetensors::Metadata& metadata) {
  std::string lines;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(key_for(""))) lines += fmt::format("{}={}\n", key, value);
  }
  return hash_bytes(lines);
}

void sync(const fs::path& path) {
  if (const std::error_code error = os::sync_file(path))
    fail("cannot write {}: {}", path.string(), error.message());
}

bool is_plain_name(std::string_view name) {
  return !name.empty() && name[0] != '.' && name != kManifest && !name.starts_with("rank-") &&
         name.find_first_of(std::string_view("/\\\0", 3)) == std::string_view::npos;
}

Hash parse_hash(const JsonField& field) {
  const std::string& text = field.text();
  Hash hash;
  if (text.size() == 32) {
    std::from_chars(text.data(), &text[16], hash.high, 16);
    std::from_chars(&text[16], text.data() + text.size(), hash.low, 16);
  }
  if (hash.hex() != text) field.refuse("must be 32 hexadecimal digits");
  return hash;
}

Entry parse_entry(const JsonField& field) {
  const std::optional<DType> dtype = parse_dtype(field["dtype"].text());
  if (!dtype) field["dtype"].refuse("is no dtype");
  Entry entry{{field["name"].text(),
               field.flag("parameter") ? TensorKind::parameter : TensorKind::buffer, *dtype},
              field.flag("spread")};
  for (const JsonField& extent : field["shape"].list()) entry.spec.shape.push_back(extent.count());
  check_shape(entry.spec.shape);
  return entry;
}

nlohmann::json manifest_json(std::string_view text) {
  try {
    return parse_json(text, kMaxDepth);
  } catch (const Error& error) {
    fail("{} is damaged: {}", kManifest, error.what());
  }
}

Manifest parse_manifest(std::string_view text) {
  nlohmann::json json = manifest_json(text);
  const JsonField root(json);
  if (root["format"].text() != kFormat) root["format"].refuse(fmt::format("must be {:?}", kFormat));
  if (const std::int64_t version = root["version"].count(); version != kVersion)
    fail("it has version {}, and this release reads version {}; upgrade Gradatim", version,
         kVersion);
  const Hash stated = parse_hash(root["xxh128"]);
  json.erase("xxh128");
  if (hash_bytes(json.dump()) != stated)
    fail("{} is damaged or was edited: its hash is wrong", kManifest);

  Manifest manifest;
  for (const JsonField& field : root["tensors"].list())
    manifest.tensors.push_back(parse_entry(field));
  for (const JsonField& field : root["omitted"].list()) manifest.omitted.push_back(field.text());
  for (const JsonField& field : root["ranks"].list())
    manifest.rank_hashes.push_back(parse_hash(field));
  if (manifest.rank_hashes.empty()) root["ranks"].refuse("must not be empty");
  for (const JsonField& field : root["files"].list()) {
    if (!is_plain_name(field["name"].text()))
      field["name"].refuse("must be that of a file in the folder");
    manifest.files.emplace(field["name"].text(), parse_hash(field["xxh128"]));
  }
  return manifest;
}

}  // namespace

Piece piece_of(const Entry& entry, int rank, int ranks) {
  const std::int64_t count = numel(entry.spec.shape);
  const std::int64_t share = entry.is_sharded ? ceil_div(count, ranks) : count;
  const std::int64_t first = rank > 0 && share == count ? count : std::min(rank * share, count);
  return {first, std::min(share, count - first)};
}

Hash write_rank(const fs::path& folder, const std::vector<Entry>& tensors, int rank, int ranks,
                const PieceSource& source) {
  std::vector<safetensors::TensorInfo> pieces;
  std::vector<std::size_t> indices;
  safetensors::Metadata hashes;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const TensorSpec& spec = tensors[i].spec;
    const std::int64_t count = piece_of(tensors[i], rank, ranks).count;
    if (count == 0) continue;
    pieces.push_back({spec.name, spec.dtype, {count}});
    hashes[key_for(spec.name)] = hash_blocks(source(indices.emplace_back(i))).hex();
  }
  // Write from the caller's memory: a copy could exceed the step's memory budget.
  const auto view = [&](std::size_t i) { return source(indices[i]); };
  safetensors::write(rank_file(folder, rank), pieces, view, hashes);
  sync(rank_file(folder, rank));
  return hash_of(hashes);
}

Hash write_extra(const fs::path& folder, const std::string& name, std::string_view text) {
  if (!is_plain_name(name))
    fail("a checkpoint cannot hold a file named {:?}; give it a plain name of its own", name);
  write_file(folder / name, [&](std::ostream& out) { out << text; });
  sync(folder / name);
  return hash_bytes(text);
}

void write_manifest(const fs::path& folder, const Manifest& manifest) {
  nlohmann::json json = {{"format", kFormat}, {"version", kVersion}, {"omitted", manifest.omitted}};
  json["tensors"] = json["files"] = nlohmann::json::array();
  for (const auto& [spec, is_sharded] : manifest.tensors) {
    json["tensors"].push_back({{"name", spec.name},
                               {"dtype", to_string(spec.dtype)},
                               {"shape", spec.shape},
                               {"parameter", spec.kind == TensorKind::parameter},
                               {"spread", is_sharded}});
  }
  for (const Hash& hash : manifest.rank_hashes) json["ranks"].push_back(hash.hex());
  for (const auto& [name, hash] : manifest.files)
    json["files"].push_back({{"name", name}, {"xxh128", hash.hex()}});
  json["xxh128"] = hash_bytes(json.dump()).hex();
  write_file(folder / kManifest, [&](std::ostream& out) { out << json.dump(1) << '\n'; });
  sync(folder / kManifest);
  sync(folder);
}

Reader::Reader(fs::path folder) : folder_(std::move(folder)) {
  try {
    std::error_code error;
    const std::uintmax_t size = fs::file_size(folder_ / kManifest, error);
    if (error) fail("it has no {}; name a folder such as OUTPUT/checkpoints/step-100", kManifest);
    if (size > kMaxManifestBytes) fail("{} is past the limit of 64 MiB", kManifest);
    text_ = read_file(folder_ / kManifest);
    manifest_ = parse_manifest(text_);
  } catch (const Error& error) {
    refuse(error.what());
  }
}

void Reader::refuse(std::string_view fault) const {
  fail("cannot read the checkpoint {}: {}", folder_.string(), fault);
}

std::vector<std::byte> Reader::read_piece(const Entry& entry, int rank) {
  const fs::path path = rank_file(folder_, rank);
  const auto damaged = [&](std::string_view what) {
    refuse(fmt::format("{} is damaged: {}; use an earlier checkpoint", path.filename().string(),
                       what));
  };
  if (!open_.contains(rank)) {
    if (open_.size() == kMaxOpenFiles) open_.clear();
    safetensors::Reader opened(path);
    if (hash_of(opened.metadata()) != manifest_.rank_hashes[rank])
      damaged("it is not the file that the manifest lists");
    open_.emplace(rank, std::move(opened));
  }
  const safetensors::Reader& file = open_.at(rank);
  const std::string& name = entry.spec.name;
  const safetensors::TensorInfo stored = file.info(name);
  if (stored.dtype != entry.spec.dtype ||
      stored.shape != Shape{piece_of(entry, rank, ranks()).count})
    damaged(fmt::format("{:?} has the wrong type", name));
  std::vector<std::byte> bytes = file.read(name);
  const auto stated = file.metadata().find(key_for(name));
  if (stated == file.metadata().end() || stated->second != hash_of(bytes).hex())
    damaged(fmt::format("the hash of {:?} is wrong", name));
  return bytes;
}

void Reader::read(const Entry& entry, std::int64_t first, std::span<std::byte> out) {
  const auto size = static_cast<std::int64_t>(size_of(entry.spec.dtype));
  std::ranges::fill(out, std::byte{0});
  for (int rank = 0; rank < ranks(); ++rank) {
    const Piece piece = piece_of(entry, rank, ranks());
    const std::int64_t begin = std::max(first, piece.first);
    const std::int64_t end = std::min(first + std::ssize(out) / size, piece.first + piece.count);
    if (begin >= end) continue;
    const std::vector<std::byte> bytes = read_piece(entry, rank);
    std::copy_n(&bytes[(begin - piece.first) * size], (end - begin) * size,
                &out[(begin - first) * size]);
  }
}

std::string Reader::file(const std::string& name) const {
  const auto listed = manifest_.files.find(name);
  if (listed == manifest_.files.end()) refuse(fmt::format("it has no {}", name));
  std::string text = read_file(folder_ / name);
  if (hash_bytes(text) != listed->second)
    refuse(fmt::format("{} is damaged or was edited; use an earlier checkpoint", name));
  return text;
}

void Reader::verify() {
  for (int rank = 0; rank < ranks(); ++rank) {
    for (const Entry& entry : manifest_.tensors) {
      if (piece_of(entry, rank, ranks()).count > 0) read_piece(entry, rank);
    }
  }
  for (const auto& [name, hash] : manifest_.files) file(name);
}

}  // namespace gradatim::ckpt
