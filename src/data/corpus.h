#pragma once

#include "data/data_files.h"
#include "data/encoder.h"
#include "data/hold_out.h"
#include "data/scratch_file.h"
#include "data/sequence_store.h"

namespace gradatim::data {

// Data files, with what it takes to read them as examples. Each is read once, so it may be a pipe.
class Corpus {
 public:
  // Where an example comes from, and what became of it.
  struct Origin {
    std::size_t file = 0;
    std::int64_t line = 0;
    // Before it was cut.
    std::int64_t tokens = 0;
    bool is_unwanted = false;
    bool has_shortened_reply = false;
    bool has_added_eos = false;
  };
  using Visitor = std::function<void(Sequence example, const Origin& origin)>;

  // `name` is for messages. There is at least one file, and either all are plain text or none is.
  Corpus(std::string name, std::vector<DataFile> files, Encoder encoder,
         const Columns& columns = {}, const HoldOut& hold_out = {});

  std::string name(Part part = Part::all) const;
  const std::vector<DataFile>& files() const { return files_; }
  const Encoder& encoder() const { return encoder_; }
  bool is_plain_text() const { return files_.front().format == DataFormat::plain_text; }

  // `usual` if that cuts only a few examples, or else a length of at most `limit` that does. It
  // reads the records, and keeps their tokens on disk for `read`. Neither is for plain text.
  std::int64_t fitting_length(std::int64_t usual, std::int64_t limit);

  // Visits each record's example, cut to `length`, or plain text in pieces. A bad record is an
  // Error with its file and line. Either read all, or read each of the two parts, in any order.
  // Of plain text the end is held out, since passages from within would have been learned in part.
  void read(std::int64_t length, Part part, const Visitor& visit);

  // Once it has been read: the fields that had no effect.
  std::set<std::string> ignored_fields() const;

 private:
  struct Saved {
    SequenceStore examples;
    ScratchFile origins;
    std::int64_t tokens = 0;
  };

  void read_files(std::int64_t length, const Visitor& visit);
  void read_text(std::size_t file, const Visitor& visit) const;
  void replay(const Visitor& visit);
  void replay_examples(std::int64_t length, Part part, const Visitor& visit);
  void replay_text(Part part, const Visitor& visit);
  void save(const Sequence& example, const Origin& origin);

  std::string name_;
  std::vector<DataFile> files_;
  Encoder encoder_;
  RecordParser parser_;
  HoldOut hold_out_;
  std::unique_ptr<Saved> saved_;
};

}  // namespace gradatim::data
