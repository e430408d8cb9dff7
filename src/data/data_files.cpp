#include "data/data_files.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "data/csv_records.h"
#include "data/json_records.h"

namespace gradatim::data {
namespace {

namespace fs = std::filesystem;

DataFormat format_of(const fs::path& path, Rules rules) {
  const std::string extension = extension_of(path);
  if (extension == ".json" || extension == ".jsonl" || extension == ".ndjson" ||
      (extension == ".jsonlines" && rules != Rules::first)) {
    return DataFormat::json;
  }
  if (extension == ".csv" || extension == ".tsv") return DataFormat::csv;
  for (const char* other : {".parquet", ".arrow", ".xls", ".xlsx", ".ods", ".tar", ".tgz"}) {
    if (extension == other) {
      fail("cannot read {}: {} files are not supported; save it as JSONL, CSV or plain text",
           path.string(), extension);
    }
  }
  return DataFormat::plain_text;
}

std::vector<fs::path> files_under(const fs::path& folder, const PathFilter& is_excluded) {
  std::vector<fs::path> paths;
  for (fs::recursive_directory_iterator entry(folder), end; entry != end; ++entry) {
    if (entry->path().filename().native().starts_with('.') ||
        (is_excluded && is_excluded(entry->path()))) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      paths.push_back(entry->path());
    } else if (entry->is_symlink()) {
      // Following a link to a folder could loop, and skipping it would silently lose data.
      fail("{} is a link to a folder; link its files instead", entry->path().string());
    }
  }
  if (paths.empty()) fail("the folder {} holds no data files", folder.string());
  std::ranges::sort(paths);
  return paths;
}

std::vector<fs::path> paths_for(const fs::path& path, const PathFilter& is_excluded) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) fail("cannot read {}: {}", path.string(), error.message());
  try {
    return fs::is_directory(status) ? files_under(path, is_excluded) : std::vector{path};
  } catch (const fs::filesystem_error& fault) {
    fail("cannot read all that is in {}: {}", path.string(), fault.code().message());
  }
}

}  // namespace

std::string extension_of(const fs::path& path) {
  const auto last_of = [](const fs::path& name) {
    std::string extension = name.extension().string();
    for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    return extension;
  };
  return last_of(last_of(path) == ".gz" ? path.stem() : path);
}

std::vector<DataFile> list_data_files(const fs::path& path, const PathFilter& is_excluded,
                                      Rules rules) {
  std::vector<DataFile> files;
  for (const fs::path& file : paths_for(path, is_excluded))
    files.push_back({file, format_of(file, rules)});
  check_one_kind(path.native(), files);
  return files;
}

// A README beside the records is no training text.
void check_one_kind(std::string_view name, const std::vector<DataFile>& files) {
  const auto is_plain = [](const DataFile& file) { return file.format == DataFormat::plain_text; };
  const auto plain = std::ranges::find_if(files, is_plain);
  const auto records = std::ranges::find_if_not(files, is_plain);
  if (plain != files.end() && records != files.end()) {
    fail("{} holds both plain text ({}) and records ({}); move one kind out, or name a file", name,
         plain->path.string(), records->path.string());
  }
}

void read_records(const DataFile& file, RecordParser& parser, const RecordVisitor& visit) {
  TextStream stream(file.path);
  (file.format == DataFormat::csv ? read_csv_records : read_json_records)(stream, parser, visit);
}

}  // namespace gradatim::data
