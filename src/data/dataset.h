#pragma once

#include <map>

#include "data/batch.h"
#include "data/corpus.h"
#include "data/data_summary.h"
#include "data/sequence_store.h"

namespace gradatim::data {

// How far training has come through the data. It does not depend on the batch size.
struct Position {
  std::int64_t epoch = 0;
  // The sequences of that epoch that have been used.
  std::int64_t sequence = 0;
};

// A corpus as sequences of tokens on disk. Plain text is cut into
// consecutive sequences. Each record is an example, which is cut to a sequence's length, and padded
// or packed.
class Dataset {
 public:
  // Reads and checks everything. A bad record is an Error with its file and line, and so is data
  // that makes no sequence.
  Dataset(Corpus& corpus, const Batching& batching, Part part);
  Dataset(Corpus corpus, const Batching& batching) : Dataset(corpus, batching, Part::all) {}

  // The requested batching, except that plain text is never packed, and packed sequences are never
  // trimmed.
  const Batching& batching() const { return batching_; }
  // The distinct shapes of its batches, the longest first.
  std::vector<Batching> shapes() const;
  const DataSummary& summary() const { return summary_; }
  const hub::Prompting& prompting() const { return prompting_; }
  std::int64_t sequences() const { return store_.size(); }
  // The memory that the shuffled order takes. The tokens stay on disk.
  std::int64_t bytes() const;
  // Of the sequences as tokenized, whatever files they came from, and before any shuffling.
  Hash hash() const { return store_.hash(); }

  // Throws, naming the file and line, unless every id is below `vocab_size`.
  void check_vocabulary(std::int64_t vocab_size) const;

  // The sequence at this index, before any shuffling.
  Sequence sequence(std::int64_t index) const;
  // Returns the batch at `position`, and advances it. No batch spans two epochs.
  Batch next(Position& position);

 private:
  struct HighestToken {
    hub::TokenId id = -1;
    std::string text, file;
    std::int64_t line = 0;
  };

  void read_texts(Corpus& corpus, Part part);
  void read_examples(Corpus& corpus, Part part);
  bool tally(const Sequence& example, const Corpus::Origin& origin, const DataFile& file);
  void store(const Sequence& sequence);
  void shuffle(std::int64_t epoch);
  std::size_t bucket_of(std::int64_t tokens) const;
  Batching shape_of(std::size_t bucket) const;

  Batching batching_;
  DataSummary summary_;
  hub::Prompting prompting_;
  HighestToken highest_;
  // Sequences are bucketed by length. This is the longest sequence in each nonempty bucket.
  std::map<std::size_t, std::int64_t, std::greater<>> longest_;
  SequenceStore store_;
  std::int64_t shuffled_epoch_ = -1;
  std::vector<std::uint32_t> order_;
};

}  // namespace gradatim::data
