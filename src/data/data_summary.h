#pragma once

#include <cstdint>
#include <set>
#include <string>

namespace gradatim::data {

// Statistics of turning the data into sequences.
struct DataSummary {
  // Examples that were cut, skipped or changed for one reason.
  struct Tally {
    std::int64_t count = 0;
    // As "chats.jsonl, line 3".
    std::string first;
  };

  std::int64_t files = 0;
  // Every example read, skipped ones included. Plain text has none.
  std::int64_t examples = 0;
  std::int64_t sequences = 0;
  std::int64_t length = 0;
  // The tokens in all sequences without padding, and how many of them the loss counts.
  std::int64_t tokens = 0;
  std::int64_t targets = 0;
  // The ends of examples that were cut, or of a plain text that did not fill its last sequence.
  std::int64_t tokens_left_out = 0;

  Tally cut;
  Tally skipped_empty;
  Tally skipped_long_prompt;
  Tally skipped_unwanted;
  Tally shortened_reply;

  std::set<std::string> ignored_fields;
};

// A line on the sequences, and then one for each thing that was left out. There is no final line
// end.
std::string describe(const DataSummary& summary);

}  // namespace gradatim::data
