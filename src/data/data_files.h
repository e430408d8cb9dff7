// The files that a data path stands for.
#pragma once

#include <filesystem>
#include <vector>

#include "data/record.h"

namespace gradatim::data {

enum class DataFormat : std::uint8_t { plain_text, json, csv };

struct DataFile {
  std::filesystem::path path;
  // By its extension, before any .gz.
  DataFormat format;
};

// The file itself, or all that are under the folder and not hidden, sorted by path. There is at
// least one, and either all are plain text or none is. Nothing is read.
std::vector<DataFile> list_data_files(const std::filesystem::path& path);

// Streams a file that is not plain text. A bad record is an Error that names the file and line.
void read_records(const DataFile& file, const RecordVisitor& visit);

}  // namespace gradatim::data
