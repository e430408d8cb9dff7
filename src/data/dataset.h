#pragma once

#include <filesystem>
#include <map>

#include "data/batch.h"
#include "data/data_files.h"
#include "data/data_summary.h"
#include "data/encoder.h"
#include "data/sequence_store.h"

namespace gradatim::trainer {

// How far training has come through the data. It holds for any size of batch.
struct Position {
  std::int64_t epoch = 0;
  // The rows of that epoch that have been used.
  std::int64_t row = 0;
};

// A data file, or a folder of them, as rows of tokens on disk. Plain text is cut into consecutive
// rows. Each record is an example, which is cut to a row's length, and padded or packed.
class Dataset {
 public:
  // Reads and checks everything. A bad record is an Error with its file and line, and so is data
  // that makes no row. The encoder is not kept.
  Dataset(const std::filesystem::path& path, Encoder& encoder, const Batching& batching);

  // As it was given, except that plain text is never packed, and packed rows never trimmed.
  const Batching& batching() const { return batching_; }
  // The few that its batches have, the longest first.
  std::vector<Batching> shapes() const;
  const DataSummary& summary() const { return summary_; }
  std::int64_t rows() const { return store_.size(); }
  // The memory that it will hold, which is the order of the rows.
  std::int64_t bytes() const;
  // Of the rows as tokenized, whatever files they came from, and before any shuffling.
  Hash hash() const { return store_.hash(); }

  // Throws, naming the file and line, unless every id is below `vocab_size`.
  void check_vocabulary(std::int64_t vocab_size) const;

  // A row from 0, before any shuffling.
  Row row(std::int64_t index) const;
  // The batch at this position, which then moves past it. No batch spans two epochs.
  Batch next(Position& position);

 private:
  struct HighestToken {
    hub::TokenId id = -1;
    std::string text, file;
    std::int64_t line = 0;
  };

  void read_texts(std::span<const hub::DataFile> files, const Encoder& encoder);
  void read_examples(std::span<const hub::DataFile> files, Encoder& encoder);
  bool fit(Row& example, const hub::DataFile& file, std::int64_t line);
  void store(const Row& row);
  void shuffle(std::int64_t epoch);
  std::size_t band_of(std::int64_t tokens) const;
  Batching shape_of(std::size_t band) const;

  Batching batching_;
  DataSummary summary_;
  HighestToken highest_;
  // Rows fall into bands by their length. This is the longest in each band that has any.
  std::map<std::size_t, std::int64_t, std::greater<>> longest_;
  RowStore store_;
  std::int64_t shuffled_epoch_ = -1;
  std::vector<std::uint32_t> order_;
};

}  // namespace gradatim::trainer
