#include "data/json_records.h"

#include <fmt/format.h>

#include <regex>

#include "base/error.h"
#include "data/errors.h"

namespace gradatim::data {
namespace {

void skip_space(TextStream& stream) {
  while (stream.accept(' ') || stream.accept('\n') || stream.accept('\t')) continue;
}

// Takes an object up to its closing brace, without parsing it. It stops early at invalid JSON, and
// leaves the error to the parser.
void take_object(TextStream& stream, std::string& text) {
  const std::int64_t line = stream.line();
  if (stream.peek() != '{') {
    fail_at(stream.name(), line, "a record must be a JSON object, which starts with '{'");
  }
  int depth = 0;
  bool in_string = false;
  bool escaped = false;
  do {
    if (text.size() == kMaxRecordBytes) fail_too_long(stream.name(), line);
    const char c = stream.take();
    text += c;
    if (in_string) {
      if (c == '\n') break;
      in_string = escaped || c != '"';
      escaped = !escaped && c == '\\';
    } else {
      in_string = c == '"';
      if (c == '{' || c == '[') ++depth;
      if (c == '}' || c == ']') --depth;
    }
  } while (depth > 0 && stream.peek() != TextStream::kEnd);
}

// By default pandas writes one object for a whole table: {"prompt":{"0":"a","1":"b"},...}.
void refuse_columns(const TextStream& stream, std::int64_t line, const std::string& text) {
  static const std::regex kColumn(R"(^\{\s*"[^"]*"\s*:\s*\{\s*"\d+"\s*:)");
  if (!std::regex_search(text.substr(0, 200), kColumn)) return;
  fail_at(stream.name(), line,
          "the file holds a table column by column, as pandas saves it by default; save it with "
          "to_json(path, orient='records', lines=True), or with to_parquet(path)");
}

Record take_record(TextStream& stream, RecordParser& parser) {
  const std::int64_t line = stream.line();
  std::string text;
  try {
    take_object(stream, text);
    return at_place(stream.name(), line,
                    [&] { return parser.parse(parse_ordered_json(text, line)); });
  } catch (const Error&) {
    if (line == 1) refuse_columns(stream, line, text);
    throw;
  }
}

void read_object(TextStream& stream, RecordParser& parser, const RecordVisitor& visit) {
  const std::int64_t line = stream.line();
  visit(take_record(stream, parser), line);
  skip_space(stream);
}

void read_array(TextStream& stream, RecordParser& parser, const RecordVisitor& visit) {
  const auto expect = [&](bool found, std::string_view cause) {
    if (!found) fail_at(stream.name(), stream.line(), cause);
    skip_space(stream);
  };
  skip_space(stream);
  for (std::int64_t number = 1; !stream.accept(']'); ++number) {
    expect(stream.peek() != TextStream::kEnd, "the file ends before its array does; add the ']'");
    try {
      read_object(stream, parser, visit);
    } catch (const Error& error) {
      // An array is often one long line.
      fail("{} (at record {} of the array)", error.what(), number);
    }
    if (stream.peek() == ']' || stream.peek() == TextStream::kEnd) continue;
    expect(stream.accept(','), "expected ',' or ']' after a record");
  }
  skip_space(stream);
  expect(stream.peek() == TextStream::kEnd, "the file goes on after its array; remove the rest");
}

}  // namespace

void read_json_records(TextStream& stream, RecordParser& parser, const RecordVisitor& visit) {
  skip_space(stream);
  if (stream.accept('[')) return read_array(stream, parser, visit);
  while (stream.peek() != TextStream::kEnd) read_object(stream, parser, visit);
}

}  // namespace gradatim::data
