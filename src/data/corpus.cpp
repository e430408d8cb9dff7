#include "data/corpus.h"

#include <algorithm>
#include <map>

#include "base/shape.h"
#include "data/errors.h"

namespace gradatim::data {
namespace {

constexpr std::int64_t kChosenLengthStep = 64;

// One in a hundred, up to ten; or one in a thousand, since a large set always has some outliers.
std::int64_t few_of(std::int64_t examples) {
  return std::max(std::min<std::int64_t>(examples / 100, 10), examples / 1000);
}

}  // namespace

Corpus::Corpus(std::string name, std::vector<DataFile> files, Encoder encoder,
               const Columns& columns)
    : name_(std::move(name)),
      files_(std::move(files)),
      encoder_(std::move(encoder)),
      parser_(columns, encoder_.rules()) {}

std::int64_t Corpus::fitting_length(std::int64_t usual, std::int64_t limit) {
  saved_ = std::make_unique<Saved>();
  std::map<std::int64_t, std::int64_t, std::greater<>> count_by_length;
  read_files(limit, [&](const Sequence& example, const Origin& origin) {
    saved_->examples.add(example);
    saved_->origins.append(std::as_bytes(std::span(&origin, 1)));
    ++count_by_length[example.size()];
  });
  saved_->examples.flush();
  saved_->origins.flush();

  std::int64_t may_cut = few_of(saved_->examples.size());
  for (const auto& [length, count] : count_by_length) {
    if (length <= usual) break;
    may_cut -= count;
    if (may_cut >= 0) continue;
    // Batches are padded only as far as they need, so the last few are kept whole if they are near.
    const std::int64_t longest = count_by_length.begin()->first;
    return std::min(round_up(longest <= 2 * length ? longest : length, kChosenLengthStep), limit);
  }
  return usual;
}

void Corpus::read(std::int64_t length, const Visitor& visit) {
  if (!saved_) return read_files(length, visit);
  for (std::int64_t i = 0; i < saved_->examples.size(); ++i) {
    Origin origin;
    saved_->origins.read(i * std::int64_t{sizeof(origin)},
                         std::as_writable_bytes(std::span(&origin, 1)));
    Sequence example = saved_->examples.read(i);
    example.truncate(length);
    visit(std::move(example), origin);
  }
}

void Corpus::read_files(std::int64_t length, const Visitor& visit) {
  for (std::size_t i = 0; i < files_.size(); ++i) {
    read_records(files_[i], parser_, [&](const Record& record, std::int64_t line) {
      Encoder::Example example =
          at_place(files_[i].path.native(), line, [&] { return encoder_.encode(record, length); });
      const Origin origin{.file = i,
                          .line = line,
                          .tokens = example.sequence.size(),
                          .is_unwanted = std::holds_alternative<Unwanted>(record),
                          .has_shortened_reply = example.has_shortened_reply};
      example.sequence.truncate(length);
      visit(std::move(example.sequence), origin);
    });
  }
}

std::set<std::string> Corpus::ignored_fields() const {
  std::set<std::string> names = parser_.ignored();
  names.merge(encoder_.unused_fields());
  return names;
}

}  // namespace gradatim::data
