#pragma once

#include "data/json_text.h"
#include "data/record_parser.h"
#include "data/text_stream.h"

namespace gradatim::data {

// Reads a JSON array of objects, or objects one after another as in JSONL, holding one at a time.
void read_json_records(TextStream& stream, RecordParser& parser, const RecordVisitor& visit);

}  // namespace gradatim::data
