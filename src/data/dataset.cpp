#include "data/dataset.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <utility>

#include "base/shape.h"
#include "data/errors.h"
#include "data/packer.h"

namespace gradatim::data {
namespace {

// The upper bounds of the length buckets, in eighths of the full length. Each bucket saves padding,
// but needs its own program.
constexpr std::array<std::int64_t, 5> kBucketEnds = {1, 2, 4, 6, 8};
constexpr std::int64_t kLengthStep = 16;

}  // namespace

Dataset::Dataset(Corpus& corpus, const Batching& batching, Part part) : batching_(batching) {
  summary_ = {.files = std::ssize(corpus.files()), .length = batching.length};
  if (corpus.is_plain_text()) {
    batching_.pack = false;
    read_texts(corpus, part);
    if (sequences() == 0) {
      fail(
          "{} is too short: it has {} tokens, and one sequence takes {}; add text or lower "
          "data.length",
          corpus.name(part), summary_.tokens_left_out, batching.length);
    }
  } else {
    batching_.trim &= !batching_.pack;
    read_examples(corpus, part);
    if (summary_.examples == 0) fail("{} holds no records", corpus.name());
    if (sequences() == 0)
      fail("{} has nothing to learn: {}", corpus.name(part), describe(summary_));
  }
  if (!std::in_range<std::uint32_t>(sequences())) {
    fail("{} makes 2^32 sequences or more; raise data.length, or use part of it", corpus.name());
  }
  store_.flush();
  prompting_ = corpus.encoder().prompting();
  highest_.text = corpus.encoder().tokenizer().bytes_of({&highest_.id, 1});
}

void Dataset::read_texts(Corpus& corpus, Part part) {
  const hub::Tokenizer& tokenizer = corpus.encoder().tokenizer();
  Sequence sequence;
  corpus.read(batching_.length, part, [&](const Sequence& piece, const Corpus::Origin& origin) {
    const std::span tokens(piece.tokens);
    const auto top = std::ranges::max_element(tokens);
    if (top != tokens.end() && *top > highest_.id) {
      const std::int64_t below =
          std::ranges::count(tokenizer.bytes_of({tokens.begin(), top}), '\n');
      highest_ = {.id = *top,
                  .file = corpus.files()[origin.file].path.string(),
                  .line = origin.line + below};
    }
    for (const hub::TokenId& token : tokens) {
      sequence.append({&token, 1}, Role::target);
      if (sequence.size() == batching_.length) store(std::exchange(sequence, {}));
    }
  });
  // A small share of a short text may not fill a sequence.
  if (part == Part::held_out && sequences() == 0 && sequence.target_count() > 0) {
    summary_.length = sequence.size();
    store(std::exchange(sequence, {}));
  }
  summary_.tokens_left_out = sequence.size();
}

void Dataset::read_examples(Corpus& corpus, Part part) {
  Packer packer(batching_.length, [&](const Sequence& sequence) { store(sequence); });
  corpus.read(batching_.length, part, [&](Sequence example, const Corpus::Origin& origin) {
    const DataFile& file = corpus.files()[origin.file];
    if (!tally(example, origin, file)) return;
    if (const hub::TokenId top = std::ranges::max(example.tokens); top > highest_.id) {
      highest_ = {.id = top, .file = file.path.string(), .line = origin.line};
    }
    batching_.pack ? packer.add(std::move(example)) : store(example);
  });
  packer.finish();
  summary_.ignored_fields = corpus.ignored_fields();
}

// Counts an example, and says whether it is worth keeping.
bool Dataset::tally(const Sequence& example, const Corpus::Origin& origin, const DataFile& file) {
  const auto count_as = [&](DataSummary::Tally& kind) {
    if (kind.count++ == 0) kind.first = place_in(file.path.native(), origin.line);
  };
  ++summary_.examples;
  const std::int64_t excess = origin.tokens - example.size();
  if (example.target_count() == 0) {
    count_as(origin.is_unwanted ? summary_.skipped_unwanted
             : excess > 0       ? summary_.skipped_long_prompt
                                : summary_.skipped_empty);
    return false;
  }
  if (origin.has_shortened_reply) count_as(summary_.shortened_reply);
  if (excess > 0) {
    count_as(summary_.cut);
    summary_.tokens_left_out += excess;
  }
  return true;
}

void Dataset::store(const Sequence& sequence) {
  store_.add(sequence);
  std::int64_t& longest = longest_[bucket_of(sequence.size())];
  longest = std::max(longest, sequence.size());
  ++summary_.sequences;
  summary_.tokens += sequence.size();
  summary_.targets += sequence.target_count();
}

std::size_t Dataset::bucket_of(std::int64_t tokens) const {
  if (!batching_.trim) return 0;
  const std::int64_t padded = std::min(round_up(tokens, kLengthStep), batching_.length);
  return std::ranges::lower_bound(kBucketEnds, ceil_div(8 * padded, batching_.length)) -
         kBucketEnds.begin();
}

Batching Dataset::shape_of(std::size_t bucket) const {
  Batching shape = batching_;
  if (shape.trim) shape.length = std::min(round_up(longest_.at(bucket), kLengthStep), shape.length);
  return shape;
}

std::vector<Batching> Dataset::shapes() const {
  std::vector<Batching> shapes;
  for (const auto& [bucket, longest] : longest_) shapes.push_back(shape_of(bucket));
  return shapes;
}

std::int64_t Dataset::bytes() const {
  return batching_.shuffle_seed ? sequences() * std::int64_t{sizeof(order_[0])} : 0;
}

void Dataset::check_vocabulary(std::int64_t vocab_size) const {
  if (highest_.id < vocab_size) return;
  fail_at(highest_.file, highest_.line,
          fmt::format("the token {:?} has the id {}, which is out of range: vocab_size is {} "
                      "in config.json; check that the tokenizer belongs to the model",
                      highest_.text, highest_.id, vocab_size));
}

Sequence Dataset::sequence(std::int64_t index) const {
  if (index < 0 || index >= sequences())
    fail("there is no such sequence: the data makes {}", sequences());
  return store_.read(index);
}

void Dataset::shuffle(std::int64_t epoch) {
  shuffled_epoch_ = epoch;
  order_.resize(sequences());
  std::iota(order_.begin(), order_.end(), 0);
  const std::uint64_t seed = *batching_.shuffle_seed;
  std::seed_seq words{seed, seed >> 32, static_cast<std::uint64_t>(epoch)};
  std::mt19937_64 generator(words);
  // Not std::shuffle, whose order differs from one standard library to the next.
  for (std::size_t i = order_.size(); i > 1; --i) std::swap(order_[i - 1], order_[generator() % i]);
}

Batch Dataset::next(Position& position) {
  auto& [epoch, sequence] = position;
  if (batching_.shuffle_seed && epoch != shuffled_epoch_) shuffle(epoch);
  std::vector<Sequence> chosen;
  for (; sequence < sequences() && std::ssize(chosen) < batching_.sequences; ++sequence)
    chosen.push_back(store_.read(batching_.shuffle_seed ? order_[sequence] : sequence));
  if (sequence >= sequences()) position = {epoch + 1, 0};
  return make_batch(chosen,
                    shape_of(bucket_of(std::ranges::max(chosen, {}, &Sequence::size).size())));
}

}  // namespace gradatim::data
