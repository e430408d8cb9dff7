#include "data/csv_records.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "data/errors.h"
#include "data/json_records.h"

namespace gradatim::data {
namespace {

using Json = nlohmann::json;
using Cells = std::vector<std::string>;

constexpr std::size_t kMaxColumns = 16'384;  // As many as a spreadsheet has.

bool are_blank(std::span<const std::string> cells) {
  return std::ranges::all_of(cells, [](const std::string& cell) {
    return cell.find_first_not_of(" \t") == std::string::npos;
  });
}

class CsvReader {
 public:
  explicit CsvReader(TextStream& stream) : stream_(stream) {}

  // Where the last record started.
  std::int64_t line() const { return line_; }

  // The header, which decides the delimiter. With one column there is none.
  Cells read_header() {
    Cells names = read_cells();
    // Excel's way of naming the delimiter, which the next record shows anyway.
    if (!names.empty() && names.front() == "sep=") names = read_cells();
    if (names.size() == 1) delimiters_.clear();
    return names;
  }

  // Skips blank records. Empty at the end of the file.
  Cells read_cells() {
    while (stream_.peek() != TextStream::kEnd) {
      line_ = stream_.line();
      record_bytes_ = 0;
      Cells cells = {read_cell()};
      while (at_delimiter()) {
        if (cells.size() == kMaxColumns) {
          fail_here(fmt::format("the record has more than {} fields", kMaxColumns));
        }
        take_delimiter();
        cells.push_back(read_cell());
      }
      stream_.accept('\n');
      if (!are_blank(cells)) return cells;
    }
    return {};
  }

 private:
  bool at_delimiter() {
    return delimiters_.find(static_cast<char>(stream_.peek())) != std::string::npos;
  }
  bool at_cell_end() {
    return at_delimiter() || stream_.peek() == '\n' || stream_.peek() == TextStream::kEnd;
  }

  // The first delimiter seen decides which one the table uses, and whether a space follows it.
  void take_delimiter() {
    const bool is_first = delimiters_.size() > 1;
    delimiters_ = stream_.take();
    if (is_first) is_spaced_ = stream_.peek() == ' ';
    if (is_spaced_) stream_.accept(' ');
  }

  char take() {
    if (++record_bytes_ > kMaxRecordBytes) fail_too_long(stream_.name(), line_);
    return stream_.take();
  }

  std::string read_cell() {
    std::string cell;
    if (!stream_.accept('"')) {
      while (!at_cell_end()) cell += take();
      return cell;
    }
    // A doubled quote stands for one.
    while (!stream_.accept('"') || stream_.peek() == '"') {
      if (stream_.peek() == TextStream::kEnd) fail_here("a quote is never closed; close it");
      cell += take();
    }
    if (!at_cell_end()) {
      fail_here("a field goes on after its closing quote; quote it all, and double its own quotes");
    }
    return cell;
  }

  [[noreturn]] void fail_here(std::string_view cause) const {
    fail_at(stream_.name(), line_, cause);
  }

  TextStream& stream_;
  std::string delimiters_ = ",;\t";
  bool is_spaced_ = false;
  std::int64_t line_ = 1;
  std::size_t record_bytes_ = 0;
};

// Checks that the columns form a known kind of record.
void check_header(const Cells& names, const RecordParser& parser) {
  Json blank = Json::object();
  for (const std::string& name : names) {
    if (name.empty()) continue;
    if (blank.contains(name)) fail("two columns are named '{}'; keep one", name);
    blank[name] = "";
  }
  try {
    parser.check_kind(blank);
  } catch (const Error& error) {
    fail("the header must name the columns: {}", error.what());
  }
}

Record record_from_cells(const Cells& names, const Cells& cells, std::int64_t line,
                         RecordParser& parser) {
  if (cells.size() < names.size() || !are_blank(std::span(cells).subspan(names.size()))) {
    fail(
        "the header has {} fields and this record {}; quote any that hold a delimiter or a line "
        "end",
        names.size(), cells.size());
  }
  Json object;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const bool is_json = parser.holds_json(names[i]);
    object[names[i]] = !is_json           ? Json(cells[i])
                       : cells[i].empty() ? Json::array()
                                          : parse_json(cells[i], line);
  }
  return parser.parse(object);
}

}  // namespace

void read_csv_records(TextStream& stream, RecordParser& parser, const RecordVisitor& visit) {
  CsvReader reader(stream);
  Cells names = reader.read_header();
  if (names.empty()) return;
  for (std::string& name : names) name = plain_name(name);
  // Spreadsheets add unnamed columns at the right, which records need not fill.
  while (names.size() > 1 && names.back().empty()) names.pop_back();
  at_place(stream.name(), reader.line(), [&] { check_header(names, parser); });
  for (Cells cells = reader.read_cells(); !cells.empty(); cells = reader.read_cells()) {
    const std::int64_t line = reader.line();
    visit(at_place(stream.name(), line,
                   [&] { return record_from_cells(names, cells, line, parser); }),
          line);
  }
}

}  // namespace gradatim::data
