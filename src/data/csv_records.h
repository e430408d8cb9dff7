#pragma once

#include "data/record_parser.h"
#include "data/text_stream.h"

namespace gradatim::data {

// Reads a table, quoted as in RFC 4180, whose header names the fields. The delimiter is the
// first comma, semicolon or tab of the header. A 'messages' cell holds JSON.
void read_csv_records(TextStream& stream, RecordParser& parser, const RecordVisitor& visit);

}  // namespace gradatim::data
