#include "data/csv_rows.h"

#include <algorithm>
#include <utility>

#include "data/errors.h"

namespace gradatim::data {
namespace {

constexpr std::size_t kMaxColumns = 16'384;  // As many as a spreadsheet has.
constexpr std::size_t kUsualRowBytes = 4096;

// The one way in which RFC 4180 lets the cell have been written.
std::string spelling_of(const CsvCell& cell) {
  if (!cell.is_quoted) return cell.text;
  std::string spelling = "\"";
  for (const char c : cell.text) spelling.append(c == '"' ? 2 : 1, c);
  return spelling + '"';
}

}  // namespace

// Up to so many bytes of what has not been consumed. The last row is given a line end.
std::string_view CsvRows::ahead(std::size_t bytes) {
  while (text_.size() - next_ < bytes && !has_all_) {
    text_.erase(0, std::exchange(next_, 0));
    const std::string_view block = stream_.take_block();
    has_all_ = block.empty();
    text_ += has_all_ && !text_.empty() && text_.back() != '\n' ? "\n" : block;
  }
  return std::string_view(text_).substr(next_, bytes);
}

// The row's `bytes` are 0 if `text` ends first.
CsvRows::Row CsvRows::split(std::string_view text, const CsvDialect& dialect) const {
  Row row{.line = line_};
  std::string_view rest = text;
  std::size_t content = 0;
  while (!rest.empty()) {
    for (CsvCell& cell : arrow_.split_csv_row(rest, dialect.delimiter)) {
      if (dialect.is_spaced && !row.cells.empty() && rest.starts_with(' ')) {
        rest.remove_prefix(1);
        // To Arrow a quote after a space is text, so it starts again from the quote.
        if (rest.starts_with('"')) break;
        cell.text.erase(0, 1);
      }
      const std::string spelling = spelling_of(cell);
      content += cell.text.size();
      if (content > kMaxRecordBytes) {
        row.fault = too_long();
      } else if (row.cells.size() == kMaxColumns) {
        row.fault = fmt::format("the record has more than {} fields", kMaxColumns);
      } else if (spelling.starts_with(rest)) {
        return row;
      } else if (!rest.starts_with(spelling)) {
        row.fault =
            "a field goes on after its closing quote; quote it all, and double its own quotes";
      }
      if (!row.fault.empty()) return row;
      row.cells.push_back(std::move(cell.text));
      const bool is_last = rest[spelling.size()] == '\n';
      rest.remove_prefix(spelling.size() + 1);
      if (is_last) {
        row.bytes = text.size() - rest.size();
        return row;
      }
    }
  }
  return row;
}

CsvRows::Row CsvRows::peek(const CsvDialect& dialect) {
  for (std::size_t bytes = kUsualRowBytes;; bytes *= 2) {
    const std::string_view text = ahead(bytes);
    Row row = split(text, dialect);
    if (row.bytes == 0 && row.fault.empty() && text.size() < bytes)
      row.fault = "a quote is never closed; close it";
    if (row.bytes > 0 || !row.fault.empty()) return row;
  }
}

CsvDialect CsvRows::sniff() {
  CsvDialect dialect;
  std::size_t nearest = std::string::npos;
  for (const char delimiter : {',', ';', '\t'}) {
    const Row row = peek({.delimiter = delimiter});
    if (row.cells.size() < (row.fault.empty() ? 2 : 1)) continue;
    const std::size_t at = spelling_of({row.cells.front(), ahead(1) == "\""}).size();
    if (at >= nearest) continue;
    nearest = at;
    dialect = {.delimiter = delimiter, .is_spaced = ahead(at + 2).ends_with(' ')};
  }
  return dialect;
}

CsvRows::Row CsvRows::take(const CsvDialect& dialect) {
  Row row = peek(dialect);
  line_ += std::ranges::count(ahead(row.bytes), '\n');
  next_ += row.bytes;
  return row;
}

}  // namespace gradatim::data
