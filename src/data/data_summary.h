#pragma once

#include <cstdint>
#include <string>

namespace gradatim::trainer {

// What became of the data on its way into rows.
struct DataSummary {
  // Examples that met one fate.
  struct Tally {
    std::int64_t count = 0;
    // As "chats.jsonl, line 3".
    std::string first;
  };

  std::int64_t files = 0;
  // All that were read, skipped ones included. Plain text has none.
  std::int64_t examples = 0;
  std::int64_t rows = 0;
  std::int64_t length = 0;
  // In the rows, without padding; and those of them that the loss counts.
  std::int64_t tokens = 0;
  std::int64_t targets = 0;
  // The ends of examples that were cut, or of a plain text that did not fill its last row.
  std::int64_t tokens_left_out = 0;

  // Whether a plain text starts as records do.
  bool looks_like_json = false;

  Tally cut;
  Tally skipped_empty;
  Tally skipped_long_prompt;
};

// A line on the rows, and then one for each reason to cut or skip. There is no final line end.
std::string describe(const DataSummary& summary);

}  // namespace gradatim::trainer
