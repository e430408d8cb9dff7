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
  std::map<std::int64_t, std::int64_t, std::greater<>> count_by_length;
  read_files(limit, [&](const Sequence& example, const Origin& origin) {
    save(example, origin);
    ++count_by_length[example.size()];
  });
  if (!saved_) return usual;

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
  if (!saved_) {
    // Only the whole corpus shows whether an added EOS stays, so examples wait from the first on.
    read_files(length, [&](Sequence example, const Origin& origin) {
      saved_ || origin.has_added_eos ? save(example, origin) : visit(std::move(example), origin);
    });
  }
  if (!saved_) return;
  saved_->examples.flush();
  saved_->origins.flush();
  for (std::int64_t i = 0; i < saved_->examples.size(); ++i) {
    Origin origin;
    saved_->origins.read(i * std::int64_t{sizeof(origin)},
                         std::as_writable_bytes(std::span(&origin, 1)));
    Sequence example = saved_->examples.read(i);
    if (origin.has_added_eos && !encoder_.needs_added_eos()) --origin.tokens;
    example.truncate(std::min(length, origin.tokens));
    visit(std::move(example), origin);
  }
}

void Corpus::save(const Sequence& example, const Origin& origin) {
  if (!saved_) saved_ = std::make_unique<Saved>();
  saved_->examples.add(example);
  saved_->origins.append(std::as_bytes(std::span(&origin, 1)));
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
                          .has_shortened_reply = example.has_shortened_reply,
                          .has_added_eos = example.has_added_eos};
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
