// Files whose columns name the fields. A string in a 'messages' column holds JSON.
#pragma once

#include <filesystem>

#include "data/arrow_module.h"
#include "data/record_parser.h"

namespace gradatim::data {

// Every cell is a string. The header shows the delimiter, and may stand below a title.
void read_csv_records(const ArrowModule& arrow, const std::filesystem::path& path,
                      RecordParser& parser, const RecordVisitor& visit);

// Parquet, or Arrow's file or stream format. A record's line is its row, from 1.
void read_columnar_records(const ArrowModule& arrow, const std::filesystem::path& path,
                           RecordParser& parser, const RecordVisitor& visit);

}  // namespace gradatim::data
