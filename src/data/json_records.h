#pragma once

#include "data/record_parser.h"
#include "data/text_stream.h"

namespace gradatim::data {

// Reads a JSON array of objects, or objects one after another as in JSONL, holding one at a time.
void read_json_records(TextStream& stream, RecordParser& parser, const RecordVisitor& visit);

// Parses part of a record, which starts on `line`. A syntax error on another line names that one.
OrderedJson parse_ordered_json(std::string_view text, std::int64_t line);
// The same with sorted keys, which misprints a chat's tool calls. Use the one above.
inline nlohmann::json parse_json(std::string_view text, std::int64_t line) {
  return parse_ordered_json(text, line);
}

}  // namespace gradatim::data
