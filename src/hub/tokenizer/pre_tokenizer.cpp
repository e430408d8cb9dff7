#include "hub/tokenizer/pre_tokenizer.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hub/tokenizer/fields.h"

namespace gradatim::hub {
namespace {

constexpr std::string_view kRole = "pre-tokenizer";
// Each step is a level of recursion.
constexpr std::size_t kMaxSteps = 64;

// GPT-2's rule, which a ByteLevel step implies and does not spell out.
constexpr const char* kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

Cut cut_of(const nlohmann::json& split) {
  const std::string behavior = string_field(split, "behavior");
  const bool invert = flag_field(split, "invert");
  // Isolated keeps matches and gaps alike, so `invert` changes nothing.
  if (behavior == "Isolated") return Cut::around;
  if (behavior == "Removed" && invert) return Cut::matches_only;
  if (behavior == "MergedWithNext" && !invert) return Cut::before;
  if (behavior == "MergedWithPrevious" && !invert) return Cut::after;
  refuse(kRole, fmt::format("Split with the behavior {} and invert={}", behavior, invert));
}

}  // namespace

Alphabet alphabet_after(const nlohmann::json& stage) {
  const auto is_byte_level = [](const nlohmann::json* step) {
    return string_field(*step, "type") == "ByteLevel";
  };
  return std::ranges::any_of(steps_of(stage, "pretokenizers"), is_byte_level)
             ? Alphabet::bytes
             : Alphabet::characters;
}

PreTokenizer::PreTokenizer(const nlohmann::json& stage) {
  const std::vector<const nlohmann::json*> steps = steps_of(stage, "pretokenizers");
  if (steps.size() > kMaxSteps) fail("its pre-tokenizer has more than {} steps", kMaxSteps);
  for (const nlohmann::json* step : steps)
    steps_.push_back(parse_step(*step, step == steps.back()));
}

PreTokenizer::Step PreTokenizer::parse_step(const nlohmann::json& step, bool last) {
  const std::string kind = string_field(step, "type");
  if (kind == "Split") return parse_split(step);
  if (kind == "Metaspace") return parse_metaspace(step);
  if (kind == "Digits") {
    return {.pattern = Pattern(flag_field(step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)")};
  }
  if (kind != "ByteLevel") refuse(kRole, kind);
  if (!last) refuse(kRole, "ByteLevel with a step after it");
  Step byte_level = {.prefix = " "};
  // Earlier steps may cut where a text was broken off, so it cannot spare a piece inside a text.
  if (flag_field(step, "add_prefix_space", true))
    byte_level.prefixed = {Place::start, Place::after_cut, Place::inside};
  if (flag_field(step, "use_regex", true)) byte_level.pattern.emplace(kByteLevelPattern);
  return byte_level;
}

PreTokenizer::Step PreTokenizer::parse_split(const nlohmann::json& step) {
  const std::string regex = string_field(field(step, "pattern"), "Regex");
  const std::string literal = string_field(field(step, "pattern"), "String");
  if (regex.empty() && literal.empty()) refuse(kRole, "Split with no pattern");
  return {.pattern = regex.empty() ? Pattern::literal(literal) : Pattern(regex),
          .cut = cut_of(step)};
}

PreTokenizer::Step PreTokenizer::parse_metaspace(const nlohmann::json& step) {
  const std::string space = string_field(step, "replacement");
  if (space.empty()) refuse(kRole, "Metaspace with no replacement");
  Step metaspace = {.replacement = Replacement{" ", space}, .prefix = space, .cut = Cut::before};
  if (flag_field(step, "split", true)) metaspace.pattern = Pattern::literal(space);

  std::string scheme = string_field(step, "prepend_scheme");
  if (scheme.empty()) scheme = flag_field(step, "add_prefix_space", true) ? "always" : "never";
  if (scheme == "always") {
    metaspace.prefixed = {Place::start, Place::after_cut};
  } else if (scheme == "first") {
    metaspace.prefixed = {Place::start};
  } else if (scheme != "never") {
    refuse(kRole, "Metaspace with the prepend_scheme " + scheme);
  }
  return metaspace;
}

void PreTokenizer::split_from(std::size_t index, std::string_view text, Place place,
                              const PieceVisitor& visit) const {
  if (index == steps_.size()) return visit(text);
  const Step& step = steps_[index];
  std::string rewritten;
  if (step.replacement) text = rewritten = step.replacement->apply(text);
  if (std::ranges::count(step.prefixed, place) > 0 && !text.starts_with(step.prefix))
    text = rewritten = step.prefix + std::string(text);
  const auto pass_on = [&](std::string_view piece) {
    split_from(index + 1, piece, place_of(piece, text, place), visit);
  };
  if (step.pattern) {
    step.pattern->split(text, std::cref(pass_on), step.cut);
  } else {
    pass_on(text);
  }
}

}  // namespace gradatim::hub
