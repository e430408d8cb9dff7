#pragma once

#include "base/hash.h"
#include "data/scratch_file.h"
#include "data/sequence.h"

namespace gradatim::data {

// Sequences on disk, at five bytes a token. They are all added, then flushed, then read in any
// order.
class SequenceStore {
 public:
  SequenceStore();

  std::int64_t size() const { return size_; }
  // Of the sequences' tokens and roles, in order.
  Hash hash() const { return hash_; }

  void add(const Sequence& sequence);
  void flush();
  Sequence read(std::int64_t index) const;

 private:
  void mark_boundary();

  ScratchFile contents_;
  // Where each sequence starts in `contents_`, and where the last one ends.
  ScratchFile offsets_;
  std::int64_t size_ = 0;
  Hash hash_;
};

}  // namespace gradatim::data
