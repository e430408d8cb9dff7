#include "data/data_files.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/json_records.h"
#include "data/table_records.h"
#include "hub/text_file.h"

namespace gradatim::data {
namespace {

namespace fs = std::filesystem;

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

// A folder from the `save_to_disk` of Hugging Face's datasets lists its shards. Other Arrow files
// there cache the results of `map`. Empty for any other folder.
std::vector<fs::path> saved_shards(const fs::path& folder) {
  const fs::path state = folder / "state.json";
  if (!exists(state) || !exists(folder / "dataset_info.json")) return {};
  std::vector<fs::path> shards;
  try {
    const nlohmann::json saved = hub::read_json(state);
    for (const nlohmann::json& shard : saved.at("_data_files"))
      shards.push_back(folder / shard.at("filename").get<std::string>());
  } catch (const nlohmann::json::exception&) {
    fail("{} does not list the shards as `save_to_disk` does; save the data again", state.string());
  }
  return shards;
}

void add_files_under(const fs::path& folder, const PathFilter& is_excluded,
                     std::vector<fs::path>& paths) {
  if (const std::vector<fs::path> shards = saved_shards(folder); !shards.empty()) {
    paths.insert(paths.end(), shards.begin(), shards.end());
    return;
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') || (is_excluded && is_excluded(entry.path()))) continue;
    if (!entry.is_directory()) {
      paths.push_back(entry.path());
    } else if (entry.is_symlink()) {
      // Following a link to a folder could loop, and skipping it would silently lose data.
      fail("{} is a link to a folder; link its files instead", entry.path().string());
    } else {
      add_files_under(entry.path(), is_excluded, paths);
    }
  }
}

std::vector<fs::path> files_under(const fs::path& folder, const PathFilter& is_excluded) {
  std::vector<fs::path> paths;
  add_files_under(folder, is_excluded, paths);
  // What datasets and Spark write beside their shards.
  if (std::ranges::any_of(paths, is_columnar)) {
    std::erase_if(paths, [](const fs::path& path) {
      return is_one_of(path.filename().native(),
                       {"dataset_dict.json", "_SUCCESS", "_metadata", "_common_metadata"});
    });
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

bool is_columnar(const fs::path& path) {
  return is_one_of(extension_of(path),
                   {".parquet", ".parq", ".arrow", ".arrows", ".feather", ".ipc"});
}

DataFormat format_of(const fs::path& path, Rules rules) {
  const std::string extension = extension_of(path);
  if (extension == ".json" || extension == ".jsonl" || extension == ".ndjson" ||
      (extension == ".jsonlines" && rules != Rules::first)) {
    return DataFormat::json;
  }
  if (extension == ".csv" || extension == ".tsv") return DataFormat::csv;
  if (is_columnar(path)) return DataFormat::columnar;
  if (is_one_of(extension, {".xls", ".xlsx", ".xlsm", ".xlsb", ".ods", ".numbers"})) {
    fail("cannot read {}: spreadsheets are not supported; save the sheet as \"CSV UTF-8\"",
         path.string());
  }
  if (is_one_of(extension, {".tar", ".tgz", ".zip", ".zst", ".xz", ".bz2", ".7z"}))
    fail("cannot read {}: {} archives are not supported; unpack it", path.string(), extension);
  return DataFormat::plain_text;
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
  if (file.format == DataFormat::json) {
    TextStream stream(file.path);
    return read_json_records(stream, parser, visit);
  }
  const auto read = file.format == DataFormat::csv ? read_csv_records : read_columnar_records;
  with_arrow(file.path.native(),
             [&](const ArrowModule& arrow) { read(arrow, file.path, parser, visit); });
}

}  // namespace gradatim::data
