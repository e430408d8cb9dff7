#include "data/json_records.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/errors.h"
#include "hub/text_file.h"

namespace gradatim::data {
namespace {

void skip_space(TextStream& stream) {
  while (stream.accept(' ') || stream.accept('\n') || stream.accept('\t')) continue;
}

// Takes an object up to its closing brace, without parsing it. It stops early at invalid JSON, and
// leaves the error to the parser.
std::string take_object(TextStream& stream) {
  const std::int64_t line = stream.line();
  if (stream.peek() != '{') {
    fail_at(stream.name(), line, "a record must be a JSON object, which starts with '{'");
  }
  std::string text;
  int depth = 0;
  bool in_string = false;
  bool escaped = false;
  do {
    if (text.size() == kMaxRecordBytes) fail_too_long(stream.name(), line);
    const char c = text.append(1, stream.take()).back();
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
  return text;
}

void read_object(TextStream& stream, RecordParser& parser, const RecordVisitor& visit) {
  const std::int64_t line = stream.line();
  const std::string text = take_object(stream);
  visit(at_place(stream.name(), line, [&] { return parser.parse(parse_ordered_json(text, line)); }),
        line);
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

OrderedJson parse_ordered_json(std::string_view text, std::int64_t line) {
  const auto check_depth = [](int depth, OrderedJson::parse_event_t event, const OrderedJson&) {
    const bool opens = event == OrderedJson::parse_event_t::object_start ||
                       event == OrderedJson::parse_event_t::array_start;
    if (opens && depth >= hub::kMaxJsonDepth) {
      fail("the record nests more than {} levels deep; flatten it", hub::kMaxJsonDepth);
    }
    return true;
  };
  try {
    return OrderedJson::parse(text, check_depth);
  } catch (const OrderedJson::parse_error& error) {
    // The parser's message counts lines from the record's start, and may quote a huge excerpt.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(": ") + 2);
    const std::int64_t below = std::ranges::count(text.substr(0, error.byte - 1), '\n');
    fail("the record is not valid JSON{}: {}",
         below > 0 ? fmt::format(" at line {}", line + below) : "",
         cause.substr(0, cause.find("; last read")));
  } catch (const OrderedJson::out_of_range&) {
    fail("the record holds a number that is too large; put it in quotes");
  }
}

void read_json_records(TextStream& stream, RecordParser& parser, const RecordVisitor& visit) {
  skip_space(stream);
  if (stream.accept('[')) return read_array(stream, parser, visit);
  while (stream.peek() != TextStream::kEnd) read_object(stream, parser, visit);
}

}  // namespace gradatim::data
