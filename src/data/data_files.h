// The files that a data path stands for.
#pragma once

#include <filesystem>
#include <vector>

#include "data/record_parser.h"

namespace gradatim::data {

enum class DataFormat : std::uint8_t { plain_text, json, csv, columnar };

struct DataFile {
  std::filesystem::path path;
  // By its extension, before any .gz.
  DataFormat format;
};

// In lower case, and before any .gz.
std::string extension_of(const std::filesystem::path& path);

// Whether it is named as Parquet or Arrow.
bool is_columnar(const std::filesystem::path& path);

// By the name alone. One of a spreadsheet or an archive is an Error.
DataFormat format_of(const std::filesystem::path& path, Rules rules);

// Says whether a file or a folder is no part of the data.
using PathFilter = std::function<bool(const std::filesystem::path&)>;

// The file itself, or all that are under the folder and neither hidden nor excluded, sorted by
// path. Of a folder from `save_to_disk`, only the shards count. There is at least one, and either
// all are plain text or none is. Nothing is read.
std::vector<DataFile> list_data_files(const std::filesystem::path& path,
                                      const PathFilter& is_excluded = {},
                                      Rules rules = Rules::current);

// Throws unless all of the files that `name` stands for are plain text, or none is.
void check_one_kind(std::string_view name, const std::vector<DataFile>& files);

// Streams a file that is not plain text. A bad record is an Error that names the file and line.
void read_records(const DataFile& file, RecordParser& parser, const RecordVisitor& visit);

}  // namespace gradatim::data
