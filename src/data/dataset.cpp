#include "data/dataset.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <regex>
#include <utility>

#include "base/shape.h"
#include "data/errors.h"
#include "data/packer.h"
#include "data/plain_text.h"

namespace gradatim::trainer {
namespace {

// Where each band ends, in eighths of the length. Each costs a program, and saves padding.
constexpr std::array<std::int64_t, 5> kBandEnds = {1, 2, 4, 6, 8};
constexpr std::int64_t kLengthStep = 16;

}  // namespace

Dataset::Dataset(const std::filesystem::path& path, Encoder& encoder, const Batching& batching)
    : batching_(batching) {
  const std::vector<hub::DataFile> files = hub::list_data_files(path);
  summary_ = {.files = std::ssize(files), .length = batching.length};
  if (files.front().format == hub::DataFormat::plain_text) {
    batching_.pack = false;
    read_texts(files, encoder);
    if (rows() == 0) {
      fail("{} is too short: it has {} tokens, and one row takes {}; add text or lower data.length",
           path.string(), summary_.tokens_left_out, batching.length);
    }
  } else {
    batching_.trim &= !batching_.pack;
    read_examples(files, encoder);
    if (summary_.examples == 0) fail("{} holds no records", path.string());
    if (rows() == 0) fail("{} has nothing to learn: {}", path.string(), describe(summary_));
  }
  if (!std::in_range<std::uint32_t>(rows())) {
    fail("{} makes 2^32 rows or more; raise data.length, or use part of it", path.string());
  }
  store_.flush();
  if (summary_.examples == 0) {
    static const std::regex kRecord(R"(^[^\n{]{0,24}\s*\{\s*"\w+"\s*:)");
    summary_.looks_like_json =
        std::regex_search(encoder.tokenizer().decode(row(0).tokens).substr(0, 200), kRecord);
  }
  highest_.text = encoder.tokenizer().decode({&highest_.id, 1});
}

void Dataset::read_texts(std::span<const hub::DataFile> files, const Encoder& encoder) {
  Row row;
  const auto add = [&](hub::TokenId token) {
    row.append({&token, 1}, Role::target);
    if (row.size() == batching_.length) store(std::exchange(row, {}));
  };
  for (const hub::DataFile& file : files) {
    const auto add_piece = [&](std::span<const hub::TokenId> tokens, std::int64_t line) {
      const auto top = std::ranges::max_element(tokens);
      if (top != tokens.end() && *top > highest_.id) {
        line += std::ranges::count(encoder.tokenizer().decode({tokens.begin(), top}), '\n');
        highest_ = {.id = *top, .file = file.path.string(), .line = line};
      }
      std::ranges::for_each(tokens, add);
    };
    if (const auto eos = encoder.eos(); eos && &file != files.data()) add_piece({&*eos, 1}, 1);
    hub::tokenize_file(file.path, encoder.tokenizer(), add_piece);
  }
  summary_.tokens_left_out = row.size();
}

void Dataset::read_examples(std::span<const hub::DataFile> files, Encoder& encoder) {
  Packer packer(batching_.length, [&](const Row& row) { store(row); });
  for (const hub::DataFile& file : files) {
    hub::read_records(file, [&](const hub::Record& record, std::int64_t line) {
      Row example = hub::at_place(file.path.native(), line,
                                  [&] { return encoder.encode(record, batching_.length); });
      if (!fit(example, file, line)) return;
      if (const hub::TokenId top = std::ranges::max(example.tokens); top > highest_.id) {
        highest_ = {.id = top, .file = file.path.string(), .line = line};
      }
      batching_.pack ? packer.add(std::move(example)) : store(example);
    });
  }
  packer.finish();
}

// Cuts an example to a row's length, counts it, and says whether it is worth keeping.
bool Dataset::fit(Row& example, const hub::DataFile& file, std::int64_t line) {
  const auto count_as = [&](DataSummary::Tally& tally) {
    if (tally.count++ == 0) tally.first = fmt::format("{}, line {}", file.path.string(), line);
  };
  ++summary_.examples;
  const std::int64_t excess = example.size() - batching_.length;
  example.truncate(batching_.length);
  if (example.target_count() == 0) {
    count_as(excess > 0 ? summary_.skipped_long_prompt : summary_.skipped_empty);
    return false;
  }
  if (excess > 0) {
    count_as(summary_.cut);
    summary_.tokens_left_out += excess;
  }
  return true;
}

void Dataset::store(const Row& row) {
  store_.add(row);
  std::int64_t& longest = longest_[band_of(row.size())];
  longest = std::max(longest, row.size());
  ++summary_.rows;
  summary_.tokens += row.size();
  summary_.targets += row.target_count();
}

std::size_t Dataset::band_of(std::int64_t tokens) const {
  if (!batching_.trim) return 0;
  const std::int64_t padded = std::min(round_up(tokens, kLengthStep), batching_.length);
  return std::ranges::lower_bound(kBandEnds, ceil_div(8 * padded, batching_.length)) -
         kBandEnds.begin();
}

Batching Dataset::shape_of(std::size_t band) const {
  Batching shape = batching_;
  if (shape.trim) shape.length = std::min(round_up(longest_.at(band), kLengthStep), shape.length);
  return shape;
}

std::vector<Batching> Dataset::shapes() const {
  std::vector<Batching> shapes;
  for (const auto& [band, longest] : longest_) shapes.push_back(shape_of(band));
  return shapes;
}

std::int64_t Dataset::bytes() const {
  return batching_.shuffle_seed ? rows() * std::int64_t{sizeof(order_[0])} : 0;
}

void Dataset::check_vocabulary(std::int64_t vocab_size) const {
  if (highest_.id < vocab_size) return;
  hub::fail_at(highest_.file, highest_.line,
               fmt::format("the token {:?} has the id {}, which is out of range: vocab_size is {} "
                           "in config.json; check that the tokenizer belongs to the model",
                           highest_.text, highest_.id, vocab_size));
}

Row Dataset::row(std::int64_t index) const {
  if (index < 0 || index >= rows()) fail("there is no such row: the data makes {}", rows());
  return store_.read(index);
}

void Dataset::shuffle(std::int64_t epoch) {
  shuffled_epoch_ = epoch;
  order_.resize(rows());
  std::iota(order_.begin(), order_.end(), 0);
  const std::uint64_t seed = *batching_.shuffle_seed;
  std::seed_seq words{seed, seed >> 32, static_cast<std::uint64_t>(epoch)};
  std::mt19937_64 generator(words);
  // Not std::shuffle, whose order differs from one standard library to the next.
  for (std::size_t i = order_.size(); i > 1; --i) std::swap(order_[i - 1], order_[generator() % i]);
}

Batch Dataset::next(Position& position) {
  auto& [epoch, row] = position;
  if (batching_.shuffle_seed && epoch != shuffled_epoch_) shuffle(epoch);
  std::vector<Row> chosen;
  for (; row < rows() && std::ssize(chosen) < batching_.rows; ++row)
    chosen.push_back(store_.read(batching_.shuffle_seed ? order_[row] : row));
  if (row >= rows()) position = {epoch + 1, 0};
  return make_batch(chosen, shape_of(band_of(std::ranges::max(chosen, {}, &Row::size).size())));
}

}  // namespace gradatim::trainer
