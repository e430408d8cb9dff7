// For test_data.py: `print_rows MODEL DATA LENGTH` prints each row's tokens and labels as JSON.
#include <fmt/ranges.h>

#include "data/dataset.h"

int main(int argc, char** argv) {
  using namespace gradatim;
  if (argc != 4) return 2;
  try {
    trainer::Encoder encoder{hub::Repository(argv[1])};
    trainer::Dataset dataset(argv[2], encoder, {.length = std::stoi(argv[3])});
    for (trainer::Position position; position.epoch == 0;) {
      const trainer::Batch batch = dataset.next(position);
      const auto unpadded = [&](const Tensor& row) {
        std::vector<int> ids = row.to_vector<int>();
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
