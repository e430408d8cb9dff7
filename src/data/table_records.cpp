#include "data/table_records.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "data/csv_rows.h"
#include "data/errors.h"
#include "data/json_records.h"

namespace gradatim::data {
namespace {

using Cells = std::vector<std::string>;

// How many rows that are not blank may stand above the header.
constexpr int kMaxTitleRows = 10;

struct Header {
  Cells names;
  CsvDialect dialect;
  std::int64_t line = 0;
};

std::ptrdiff_t count_filled(std::span<const std::string> cells) {
  return std::ranges::count_if(cells, [](const std::string& cell) {
    return cell.find_first_not_of(" \t") != std::string::npos;
  });
}

Record parse_row(OrderedJson row, std::int64_t line, RecordParser& parser) {
  for (const auto& [name, cell] : row.items()) {
    if (!cell.is_string() || !parser.holds_json(plain_name(name))) continue;
    const auto& text = cell.get_ref<const std::string&>();
    if (text.starts_with("[{'"))
      fail(
          "'{}' is a list as Python prints it, which is no JSON; save the data as JSONL or Parquet",
          name);
    cell = text.empty() ? OrderedJson::array() : parse_ordered_json(text, line);
  }
  return parser.parse(row);
}

Cells names_in(Cells cells) {
  for (std::string& name : cells) name = plain_name(name);
  // Spreadsheets add unnamed columns at the right, which records need not fill.
  while (cells.size() > 1 && cells.back().empty()) cells.pop_back();
  return cells;
}

// Why the columns form no known kind of record, or nothing if they do.
std::string header_fault(const Cells& names, const RecordParser& parser) {
  OrderedJson blank = OrderedJson::object();
  for (const std::string& name : names) {
    if (!name.empty() && !blank.emplace(name, "").second)
      return fmt::format("two columns are named '{}'; keep one", name);
  }
  try {
    parser.check_kind(blank);
    return {};
  } catch (const Error& error) {
    return fmt::format("the header must name the columns: {}", error.what());
  }
}

// The first row that names a kind of record. Rows above it are a title only if they are narrower,
// since otherwise they may be data. Nothing if the file is blank.
std::optional<Header> read_header(CsvRows& rows, std::string_view file,
                                  const RecordParser& parser) {
  struct Refused {
    std::int64_t line;
    std::string fault;
    std::ptrdiff_t width;
  };
  std::vector<Refused> above;
  std::optional<CsvDialect> declared;
  while (!rows.at_end() && std::ssize(above) <= kMaxTitleRows) {
    CsvDialect dialect = declared ? *declared : rows.sniff();
    const CsvRows::Row row = rows.take(dialect);
    const std::ptrdiff_t width = count_filled(row.cells);
    if (!row.fault.empty()) {
      above.push_back({row.line, row.fault, width});
      break;
    }
    if (width == 0) continue;
    // Excel's way of naming the delimiter.
    if (row.cells.front() == "sep=" && row.cells.size() > 1) {
      declared = dialect;
      continue;
    }
    Cells names = names_in(row.cells);
    if (std::string fault = header_fault(names, parser); !fault.empty()) {
      above.push_back({row.line, std::move(fault), width});
      continue;
    }
    if (std::ranges::any_of(above, [&](const Refused& title) { return title.width >= width; })) {
      fail_at(file, above.front().line,
              fmt::format("{}. If the header is on line {}, delete the title above it",
                          above.front().fault, row.line));
    }
    return Header{std::move(names), row.cells.size() > 1 ? dialect : CsvDialect(), row.line};
  }
  if (above.empty()) return std::nullopt;
  const Refused& first = above.front();
  const bool may_be_title = std::ranges::max(above, {}, &Refused::width).width > first.width;
  fail_at(file, first.line,
          first.fault + (may_be_title ? ". If this line is a title, delete it" : ""));
}

Record record_from_cells(const Cells& names, CsvRows::Row& row, RecordParser& parser) {
  Cells& cells = row.cells;
  if (cells.size() < names.size() || count_filled(std::span(cells).subspan(names.size())) > 0) {
    fail(
        "the header has {} fields and this record {}; quote any that hold a delimiter or a line "
        "end",
        names.size(), cells.size());
  }
  OrderedJson object;
  for (std::size_t i = 0; i < names.size(); ++i) object[names[i]] = std::move(cells[i]);
  return parse_row(std::move(object), row.line, parser);
}

// The format's index is at the file's end, which a pipe does not let one seek.
void check_seekable(const std::filesystem::path& path) {
  std::error_code unreadable;
  if (is_other(path, unreadable)) fail("it is a pipe; save the data in a plain file");
  if (!std::ifstream(path)) fail("{}", std::generic_category().message(errno));
}

}  // namespace

void read_csv_records(const ArrowModule& arrow, const std::filesystem::path& path,
                      RecordParser& parser, const RecordVisitor& visit) {
  TextStream stream(path);
  CsvRows rows(arrow, stream);
  const std::optional<Header> header = read_header(rows, stream.name(), parser);
  // A title such as "Text" passes for the header of one column, until the true header is read.
  bool may_follow_title = header && header->names.size() == 1;
  while (header && !rows.at_end()) {
    CsvRows::Row row = rows.take(header->dialect);
    if (!row.fault.empty()) fail_at(stream.name(), row.line, row.fault);
    if (count_filled(row.cells) == 0) continue;
    const auto read = [&] {
      try {
        return record_from_cells(header->names, row, parser);
      } catch (const Error& error) {
        if (!may_follow_title) throw;
        fail("{}. If line {} is a title, delete it", error.what(), header->line);
      }
    };
    visit(at_place(stream.name(), row.line, read), row.line);
    may_follow_title = false;
  }
}

void read_columnar_records(const ArrowModule& arrow, const std::filesystem::path& path,
                           RecordParser& parser, const RecordVisitor& visit) {
  const std::string& name = path.native();
  std::int64_t row = 0;
  // A record's Error has its place already.
  bool is_in_record = false;
  try {
    check_seekable(path);
    arrow.read_rows(path, [&](std::string_view json) {
      is_in_record = true;
      ++row;
      if (json.size() > kMaxRecordBytes) fail_too_long(name, row);
      visit(at_place(name, row,
                     [&] { return parse_row(parse_ordered_json(json, row), row, parser); }),
            row);
      is_in_record = false;
    });
  } catch (const Error& error) {
    if (is_in_record) throw;
    fail("cannot read {}{}: {}", name, row > 0 ? fmt::format(" past row {}", row) : "",
         error.what());
  }
}

}  // namespace gradatim::data
