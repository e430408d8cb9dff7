#pragma once

#include <string>
#include <vector>

#include "data/arrow_module.h"
#include "data/text_stream.h"

namespace gradatim::data {

struct CsvDialect {
  // No UTF-8 holds this byte, so a table of one column may have commas in its cells.
  static constexpr char kNoDelimiter = '\xFF';

  char delimiter = kNoDelimiter;
  // Whether a space after the delimiter is part of it.
  bool is_spaced = false;
};

// A text's rows, which Arrow splits into cells. This adds what Arrow leaves out: each row's line,
// delimiters with a space, and the refusal of quotes that RFC 4180 forbids, which would merge rows
// or drop characters unseen.
class CsvRows {
 public:
  struct Row {
    std::int64_t line = 0;
    std::vector<std::string> cells;
    // Why the row is refused, if it is. The cells are then those before the fault.
    std::string fault;
    // In the text, the line end included.
    std::size_t bytes = 0;
  };

  CsvRows(const ArrowModule& arrow, TextStream& stream) : stream_(stream), arrow_(arrow) {}

  bool at_end() { return ahead(1).empty(); }
  // What the next row shows: its first comma, semicolon or tab outside quotes.
  CsvDialect sniff();
  // The next row. A row with a fault is not consumed.
  Row take(const CsvDialect& dialect);

 private:
  std::string_view ahead(std::size_t bytes);
  Row peek(const CsvDialect& dialect);
  Row split(std::string_view text, const CsvDialect& dialect) const;

  TextStream& stream_;
  const ArrowModule& arrow_;
  std::string text_;
  std::size_t next_ = 0;
  std::int64_t line_ = 1;
  bool has_all_ = false;
};

}  // namespace gradatim::data
