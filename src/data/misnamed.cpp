#include "data/misnamed.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <regex>
#include <sstream>

#include "base/error.h"
#include "data/data_files.h"

namespace gradatim::data {
namespace {

using Cells = std::vector<std::string>;

// An array of records, two in a row, or one that lasts to the end, perhaps under a short title.
// Prose may open with one example.
bool is_json(std::string_view start) {
  static const std::regex kOpening(R"(^[^\n{\[]{0,24}\s*(\[?\s*\{\s*"))");
  const std::string opening(start.substr(0, 200));
  std::smatch match;
  if (!std::regex_search(opening, match, kOpening)) return false;
  std::istringstream stream{std::string(start.substr(match.position(1)))};
  try {
    nlohmann::json first, second;
    stream >> first;
    if (first.is_array()) return true;
    stream >> second;
    return second.is_object();
  } catch (const nlohmann::json::exception&) {
    return stream.eof();
  }
}

// The first few rows that are not blank. A quoted cell may hold delimiters and line ends.
std::vector<Cells> first_rows(std::string_view text, char delimiter) {
  constexpr std::size_t kRows = 12;
  std::vector<Cells> rows;
  Cells row(1);
  bool is_quoted = false;
  for (const char c : text) {
    if (c == '"' && (row.back().empty() || row.back().front() == '"')) is_quoted = !is_quoted;
    if (is_quoted || (c != delimiter && c != '\n')) {
      row.back() += c;
    } else if (c == delimiter) {
      row.emplace_back();
    } else {
      if (!std::ranges::all_of(row, &std::string::empty)) rows.push_back(row);
      if (rows.size() == kRows) return rows;
      row.assign(1, "");
    }
  }
  // A last line with no end may be cut short, so it counts only if it fits.
  if (!rows.empty() && row.size() == rows.back().size()) rows.push_back(row);
  return rows;
}

// Prose has no tabs but to indent. It has commas, so with those the first row must be of names.
bool is_header(const Cells& cells, char delimiter) {
  static const std::regex kName(R"( ?"?(\w[\w-]*)?"?)");
  const auto is_name = [](const std::string& cell) {
    return cell.size() < 100 && std::regex_match(cell, kName);
  };
  return std::ranges::count_if(cells, std::not_fn(&std::string::empty)) >= 2 &&
         (delimiter == '\t' || std::ranges::all_of(cells, is_name));
}

bool is_table(std::string_view start, char delimiter) {
  constexpr std::size_t kTitleRows = 3;
  const std::vector<Cells> rows = first_rows(start, delimiter);
  // Each line of a title above the header calls for one more row as evidence.
  for (std::size_t top = 0; top <= kTitleRows && 2 * top + 2 <= rows.size(); ++top) {
    const Cells& header = rows[top];
    const auto is_row = [&](const Cells& row) {
      return row.size() == header.size() && row != header;
    };
    if (is_header(header, delimiter) &&
        std::ranges::all_of(std::span(rows).subspan(top + 1), is_row))
      return true;
  }
  return false;
}

}  // namespace

void refuse_misnamed_records(const std::filesystem::path& path, std::string_view start) {
  if (extension_of(path) == ".text") return;
  const auto refuse = [&](std::string_view contents, std::string_view extension) {
    fail(
        "{} is named as plain text, but holds {}; end its name in {} to read the records, or in "
        ".text to learn it as it is",
        path.string(), contents, extension);
  };
  if (is_json(start)) refuse("JSON", ".jsonl");
  if (is_table(start, '\t')) refuse("a table", ".tsv");
  if (is_table(start, ',') || is_table(start, ';')) refuse("a table", ".csv");
}

}  // namespace gradatim::data
