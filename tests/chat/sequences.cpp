// For test_data.py: `print_sequences MODEL DATA LENGTH` prints each sequence's tokens and labels as
// JSON.
#include <fmt/ranges.h>

#include "data/dataset.h"

int main(int argc, char** argv) {
  using namespace gradatim;
  if (argc != 4) return 2;
  try {
    data::Dataset dataset(
        {argv[2], data::list_data_files(argv[2]), data::Encoder(hub::Repository(argv[1]))},
        {.length = std::stoi(argv[3])});
    for (data::Position position; position.epoch == 0;) {
      const data::Batch batch = dataset.next(position);
      const auto unpadded = [&](const Tensor& sequence) {
        std::vector<int> ids = sequence.to_vector<int>();
        ids.resize(batch.token_count);
        return ids;
      };
      fmt::println("[{}, {}]", unpadded(batch.tokens), unpadded(batch.labels));
    }
  } catch (const Error& error) {
    fmt::println(stderr, "{}", error.what());
    return 1;
  }
}
