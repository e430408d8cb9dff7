#pragma once

#include "data/record.h"
#include "data/text_stream.h"

namespace gradatim::hub {

// Reads a table, quoted as in RFC 4180, whose first row names the fields. The delimiter is the
// first comma, semicolon or tab of that row. A 'messages' cell holds JSON.
void read_csv_records(TextStream& stream, const RecordVisitor& visit);

}  // namespace gradatim::hub
