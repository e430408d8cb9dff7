#include "data/arrow_module.h"

#include <arrow/array.h>
#include <arrow/csv/parser.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/utf8.h>
#include <arrow/visit_array_inline.h>
#include <parquet/arrow/reader.h>

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace gradatim::data {
namespace {

using Json = nlohmann::ordered_json;
using File = std::shared_ptr<arrow::io::RandomAccessFile>;
using BatchVisitor = std::function<arrow::Status(const arrow::RecordBatch&)>;

// Arrow's own allocator would keep what it frees, which a memory budget has no room for.
arrow::MemoryPool* pool() { return arrow::system_memory_pool(); }

// ---- Values as JSON

Json to_json(const arrow::Array& array, std::int64_t index);

struct ToJson {
  std::int64_t index;
  Json json;

  template <class Array>
  arrow::Status Visit(const Array& array) {  // NOLINT(readability-identifier-naming): Arrow's
    json = convert(array);
    return arrow::Status::OK();
  }

  template <class Array, class Type = typename Array::TypeClass>
  Json convert(const Array& array) const {
    constexpr arrow::Type::type kId = Type::type_id;
    if constexpr (arrow::is_integer(kId) || kId == arrow::Type::BOOL || kId == arrow::Type::FLOAT ||
                  kId == arrow::Type::DOUBLE) {
      return array.Value(index);
    } else if constexpr (arrow::is_base_binary_like(kId) || arrow::is_binary_view_like(kId) ||
                         kId == arrow::Type::FIXED_SIZE_BINARY) {
      // Older writers store text as bytes. Other bytes, such as an image, must not pass for text.
      const std::string_view bytes = array.GetView(index);
      return arrow::util::ValidateUTF8(bytes) ? Json(bytes) : Json{{"bytes", bytes.size()}};
    } else if constexpr (arrow::is_list(kId) || arrow::is_list_view(kId)) {
      Json items = Json::array();
      for (std::int64_t i = 0; i < array.value_length(index); ++i)
        items.push_back(to_json(*array.values(), array.value_offset(index) + i));
      return items;
    } else {
      // Dates, decimals and the like.
      return array.GetScalar(index).ValueOrDie()->ToString();
    }
  }

  // A struct has the fields that any row has. Those that this one lacked are null.
  Json convert(const arrow::StructArray& array) const {
    Json object = Json::object();
    for (int i = 0; i < array.num_fields(); ++i) {
      if (Json value = to_json(*array.field(i), index); !value.is_null())
        object[array.type()->field(i)->name()] = std::move(value);
    }
    return object;
  }

  Json convert(const arrow::MapArray& array) const {
    Json object = Json::object();
    for (std::int64_t i = array.value_offset(index); i < array.value_offset(index + 1); ++i) {
      const Json key = to_json(*array.keys(), i);
      object[key.is_string() ? key.get<std::string>() : key.dump()] = to_json(*array.items(), i);
    }
    return object;
  }

  Json convert(const arrow::DictionaryArray& array) const {
    return to_json(*array.dictionary(), array.GetValueIndex(index));
  }

  Json convert(const arrow::ExtensionArray& array) const {
    Json stored = to_json(*array.storage(), index);
    if (array.extension_type()->extension_name() != "arrow.json") return stored;
    // Printing JSON recurses, so a cell must not nest without bound.
    const auto check_depth = [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
      if (depth > kMaxCellDepth) fail("a cell of JSON nests too deep; flatten it");
      return true;
    };
    return Json::parse(stored.get_ref<const std::string&>(), check_depth);
  }

  static constexpr int kMaxCellDepth = 128;
};

Json to_json(const arrow::Array& array, std::int64_t index) {
  if (array.IsNull(index)) return nullptr;
  ToJson visitor{index};
  const arrow::Status status = arrow::VisitArrayInline(array, &visitor);
  if (!status.ok()) fail("{}", status.message());
  return std::move(visitor.json);
}

std::string row_as_json(const arrow::RecordBatch& batch, std::int64_t row) {
  Json object = Json::object();
  for (int i = 0; i < batch.num_columns(); ++i) {
    if (!object.emplace(batch.column_name(i), to_json(*batch.column(i), row)).second)
      fail("two columns are named '{}'; keep one", batch.column_name(i));
  }
  return object.dump();
}

// ---- Files as batches

// A few rows at a time, and a page of each column, however large the row groups are.
arrow::Status read_parquet(const File& file, const BatchVisitor& visit) {
  constexpr std::int64_t kBatchRows = 64;
  parquet::ReaderProperties pages(pool());
  pages.enable_buffered_stream();
  pages.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties batches(/*use_threads=*/false);
  batches.set_pre_buffer(false);
  batches.set_batch_size(kBatchRows);
  batches.set_arrow_extensions_enabled(true);

  parquet::arrow::FileReaderBuilder builder;
  ARROW_RETURN_NOT_OK(builder.Open(file, pages));
  ARROW_ASSIGN_OR_RAISE(const auto reader,
                        builder.memory_pool(pool())->properties(batches)->Build());
  ARROW_ASSIGN_OR_RAISE(const auto stream, reader->GetRecordBatchReader());
  std::int64_t rows = 0;
  for (const auto& next : *stream) {
    ARROW_ASSIGN_OR_RAISE(const auto batch, next);
    ARROW_RETURN_NOT_OK(visit(*batch));
    rows += batch->num_rows();
    // The buffers of pages differ in size, and would leave the heap full of holes.
    if (rows % (16 * kBatchRows) == 0) pool()->ReleaseUnused();
  }
  const std::int64_t listed = reader->parquet_reader()->metadata()->num_rows();
  return rows == listed ? arrow::Status::OK()
                        : arrow::Status::Invalid("it lists ", listed, " rows, and holds ", rows);
}

arrow::ipc::IpcReadOptions ipc_options() { return {.memory_pool = pool(), .use_threads = false}; }

arrow::Status read_ipc_file(const File& file, const BatchVisitor& visit) {
  ARROW_ASSIGN_OR_RAISE(const auto reader,
                        arrow::ipc::RecordBatchFileReader::Open(file, ipc_options()));
  for (int i = 0; i < reader->num_record_batches(); ++i) {
    ARROW_ASSIGN_OR_RAISE(const auto batch, reader->ReadRecordBatch(i));
    ARROW_RETURN_NOT_OK(visit(*batch));
  }
  return arrow::Status::OK();
}

arrow::Status read_ipc_stream(const File& file, const BatchVisitor& visit) {
  ARROW_ASSIGN_OR_RAISE(const auto reader,
                        arrow::ipc::RecordBatchStreamReader::Open(file, ipc_options()));
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const std::int64_t before, file->Tell());
    ARROW_ASSIGN_OR_RAISE(const auto batch, reader->Next());
    if (batch) {
      ARROW_RETURN_NOT_OK(visit(*batch));
      continue;
    }
    // Arrow takes a stream that was cut between two batches for a whole one.
    ARROW_ASSIGN_OR_RAISE(const std::int64_t after, file->Tell());
    ARROW_ASSIGN_OR_RAISE(const std::int64_t size, file->GetSize());
    return before < after && after == size
               ? arrow::Status::OK()
               : arrow::Status::Invalid("the stream's end marker is not at the file's end");
  }
}

arrow::Status read_batches(const std::filesystem::path& path, const BatchVisitor& visit) {
  ARROW_ASSIGN_OR_RAISE(const File file, arrow::io::ReadableFile::Open(path, pool()));
  ARROW_ASSIGN_OR_RAISE(const auto start, file->Read(16));
  ARROW_RETURN_NOT_OK(file->Seek(0));
  const std::string_view magic(*start);
  if (magic.starts_with("PAR1")) return read_parquet(file, visit);
  if (magic.starts_with("ARROW1")) return read_ipc_file(file, visit);
  if (magic.starts_with("\xFF\xFF\xFF\xFF")) return read_ipc_stream(file, visit);
  if (magic.starts_with("\x1F\x8B")) fail("it is gzipped, and must be read in parts; unpack it");
  if (magic.starts_with("FEA1")) fail("it is in version 1 of Feather; save it in version 2");
  if (magic.starts_with("version https://"))
    fail("it is only a pointer to a file in Git LFS; run `git lfs pull`");
  return arrow::Status::Invalid("it starts as neither Parquet nor Arrow does");
}

void read_rows(const std::filesystem::path& path,
               const std::function<void(std::string_view)>& visit) {
  arrow::util::InitializeUTF8();
  arrow::Status status;
  try {
    status = read_batches(path, [&](const arrow::RecordBatch& batch) {
      // Arrow trusts a file's offsets and text until it is asked to check them.
      ARROW_RETURN_NOT_OK(batch.ValidateFull());
      for (std::int64_t row = 0; row < batch.num_rows(); ++row) visit(row_as_json(batch, row));
      return arrow::Status::OK();
    });
  } catch (const parquet::ParquetException& error) {
    status = arrow::Status::Invalid(error.what());
  } catch (const Json::exception& error) {
    status = arrow::Status::Invalid(error.what());
  }
  if (status.ok()) return;
  const std::string_view cause = status.message();
  fail("it is damaged or cut short ({:.200}); fetch or save it again",
       cause.substr(0, cause.find('\n')));
}

// ---- CSV

// One row at a time, since only so may rows differ in width, and each be given its line.
std::vector<CsvCell> split_csv_row(std::string_view text, char delimiter) {
  const arrow::csv::ParseOptions options{
      .delimiter = delimiter, .newlines_in_values = true, .ignore_empty_lines = false};
  arrow::csv::BlockParser parser(pool(), options, /*num_cols=*/-1, /*first_row=*/-1,
                                 /*max_num_rows=*/1);
  std::vector<CsvCell> cells;
  std::uint32_t parsed = 0;
  arrow::Status status = parser.ParseFinal(text, &parsed);
  for (int column = 0; status.ok() && column < parser.num_cols(); ++column) {
    status = parser.VisitColumn(column, [&](const std::uint8_t* data, auto size, bool is_quoted) {
      cells.push_back(
          {{reinterpret_cast<const char*>(data), static_cast<std::size_t>(size)}, is_quoted});
      return arrow::Status::OK();
    });
  }
  if (!status.ok()) fail("{}", status.message());
  return cells;
}

constexpr ArrowModule kModule = {split_csv_row, read_rows};

}  // namespace
}  // namespace gradatim::data

const gradatim::data::ArrowModule* gradatim_arrow() { return &gradatim::data::kModule; }
