#include "data/corpus.h"

#include <algorithm>
#include <map>

#include "base/shape.h"
#include "data/errors.h"
#include "data/plain_text.h"

namespace gradatim::data {
namespace {

constexpr std::int64_t kChosenLengthStep = 64;

// One in a hundred, up to ten; or one in a thousand, since a large set always has some outliers.
std::int64_t few_of(std::int64_t examples) {
  return std::max(std::min<std::int64_t>(examples / 100, 10), examples / 1000);
}

}  // namespace

Corpus::Corpus(std::string name, std::vector<DataFile> files, Encoder encoder,
               const Columns& columns, const HoldOut& hold_out)
    : name_(std::move(name)),
      files_(std::move(files)),
      encoder_(std::move(encoder)),
      parser_(columns, encoder_.rules()),
      hold_out_(hold_out) {}

std::string Corpus::name(Part part) const {
  if (part == Part::all) return name_;
  return fmt::format("the part of {} that data.eval_fraction {}", name_,
                     part == Part::train ? "leaves" : "holds out");
}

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

void Corpus::read(std::int64_t length, Part part, const Visitor& visit) {
  if (!saved_) {
    // Only the whole corpus shows where it divides, and whether an added EOS stays.
    read_files(length, [&](Sequence example, const Origin& origin) {
      const bool must_wait = saved_ || part != Part::all || origin.has_added_eos;
      must_wait ? save(example, origin) : visit(std::move(example), origin);
    });
  }
  if (!saved_) return;
  is_plain_text() ? replay_text(part, visit) : replay_examples(length, part, visit);
}

void Corpus::replay(const Visitor& visit) {
  saved_->examples.flush();
  saved_->origins.flush();
  for (std::int64_t i = 0; i < saved_->examples.size(); ++i) {
    Origin origin;
    saved_->origins.read(i * std::int64_t{sizeof(origin)},
                         std::as_writable_bytes(std::span(&origin, 1)));
    visit(saved_->examples.read(i), origin);
  }
}

void Corpus::replay_examples(std::int64_t length, Part part, const Visitor& visit) {
  if (part != Part::all && saved_->examples.size() == 1)
    fail("{} has one example, so data.eval_fraction can hold none out; add more", name_);
  Dealer dealer(hold_out_, saved_->examples.size());
  replay([&](Sequence example, Origin origin) {
    if (part != Part::all && dealer.next() != part) return;
    if (origin.has_added_eos && !encoder_.needs_added_eos()) --origin.tokens;
    example.truncate(std::min(length, origin.tokens));
    visit(std::move(example), origin);
  });
}

void Corpus::replay_text(Part part, const Visitor& visit) {
  std::int64_t left_to_train = saved_->tokens - hold_out_.count_of(saved_->tokens);
  replay([&](const Sequence& whole, Origin origin) {
    const std::span tokens(whole.tokens);
    const std::int64_t cut = std::min(left_to_train, whole.size());
    left_to_train -= cut;
    Sequence piece;
    piece.append(part == Part::train ? tokens.first(cut) : tokens.subspan(cut), Role::target);
    if (piece.size() == 0) return;
    if (part == Part::held_out)
      origin.line += std::ranges::count(encoder_.tokenizer().bytes_of(tokens.first(cut)), '\n');
    visit(std::move(piece), origin);
  });
}

void Corpus::save(const Sequence& example, const Origin& origin) {
  if (!saved_) saved_ = std::make_unique<Saved>();
  saved_->examples.add(example);
  saved_->tokens += example.size();
  saved_->origins.append(std::as_bytes(std::span(&origin, 1)));
}

void Corpus::read_files(std::int64_t length, const Visitor& visit) {
  for (std::size_t i = 0; i < files_.size(); ++i) {
    if (is_plain_text()) {
      read_text(i, visit);
      continue;
    }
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

void Corpus::read_text(std::size_t file, const Visitor& visit) const {
  const auto visit_tokens = [&](std::span<const hub::TokenId> tokens, std::int64_t line) {
    Sequence piece;
    piece.append(tokens, Role::target);
    visit(std::move(piece), {.file = file, .line = line});
  };
  if (const auto eos = encoder_.eos(); eos && file > 0) visit_tokens({&*eos, 1}, 1);
  tokenize_file(files_[file].path, encoder_.tokenizer(), encoder_.rules(), visit_tokens);
}

std::set<std::string> Corpus::ignored_fields() const {
  std::set<std::string> names = parser_.ignored();
  names.merge(encoder_.unused_fields());
  return names;
}

}  // namespace gradatim::data
