// The interface of libgradatim_arrow.so, the only code that uses Apache Arrow. Arrow needs a
// hundred other libraries, so only a run that reads a table loads it.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace gradatim::data {

struct CsvCell {
  std::string text;
  bool is_quoted = false;
};

struct ArrowModule {
  // The cells of the first row of `text`, which is not empty. Arrow accepts any use of quotes.
  std::vector<CsvCell> (*split_csv_row)(std::string_view text, char delimiter);
  // Streams a Parquet or Arrow file, each row as the text of a JSON object.
  void (*read_rows)(const std::filesystem::path& path,
                    const std::function<void(std::string_view)>& visit);
};

// Loads the module on first use, to read `file`. Afterwards its code is dropped from memory, so
// that it takes nothing from a run's budget.
void with_arrow(std::string_view file, const std::function<void(const ArrowModule&)>& read);

}  // namespace gradatim::data

extern "C" [[gnu::visibility("default")]] const gradatim::data::ArrowModule* gradatim_arrow();
