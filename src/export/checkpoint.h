// The files of a checkpoint, as docs/internals/checkpoint-format.md specifies them.
#pragma once

#include <gradatim/signature.h>

#include <filesystem>
#include <map>

#include "base/hash.h"
#include "export/safetensors.h"

namespace gradatim::ckpt {

inline constexpr int kVersion = 1;

struct Entry {
  TensorSpec spec;
  // Whether each rank wrote its share of the elements. Otherwise the first wrote them all.
  bool is_sharded = false;
};

struct Manifest {
  std::vector<Entry> tensors;
  // Frozen parameters that were left out.
  std::vector<std::string> omitted;
  // One for each rank.
  std::vector<Hash> rank_hashes;
  // Whatever else the writer stored, by name.
  std::map<std::string, Hash> files;
};

// Positions among a tensor's elements.
struct Piece {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

Piece piece_of(const Entry& entry, int rank, int ranks);

// Gives this rank's piece of the tensor at `index`.
using PieceSource = std::function<BlockReader(std::size_t index)>;

// These return once the file is on the disk. The first two give its hash for the manifest.
Hash write_rank(const std::filesystem::path& folder, const std::vector<Entry>& tensors, int rank,
                int ranks, const PieceSource& source);
Hash write_extra(const std::filesystem::path& folder, const std::string& name,
                 std::string_view text);
void write_manifest(const std::filesystem::path& folder, const Manifest& manifest);

// Checks whatever it reads against the hashes.
class Reader {
 public:
  explicit Reader(std::filesystem::path folder);

  const Manifest& manifest() const { return manifest_; }
  int ranks() const { return static_cast<int>(manifest_.rank_hashes.size()); }
  // The manifest as it is stored.
  const std::string& text() const { return text_; }

  // The elements from `first` on, as far as the tensor or `out` goes. Zeros fill the rest.
  void read(const Entry& entry, std::int64_t first, std::span<std::byte> out);
  std::string file(const std::string& name) const;
  // Reads everything.
  void verify();

 private:
  std::vector<std::byte> read_piece(const Entry& entry, int rank);
  [[noreturn]] void refuse(std::string_view fault) const;

  std::filesystem::path folder_;
  std::string text_;
  Manifest manifest_;
  std::map<int, safetensors::Reader> open_;
};

}  // namespace gradatim::ckpt
