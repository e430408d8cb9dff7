#include "hub/tokenizer/pre_tokenizer.h"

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

Pattern split_pattern(const nlohmann::json& step) {
  // Isolated keeps matches and gaps alike, so `invert` changes nothing.
  const std::string behavior = string_field(step, "behavior");
  if (behavior != "Isolated") refuse(kRole, "Split with the behavior " + behavior);
  const std::string source = string_field(field(step, "pattern"), "Regex");
  if (source.empty()) refuse(kRole, "Split with no Regex");
  return Pattern(source);
}

}  // namespace

PreTokenizer::PreTokenizer(const nlohmann::json& stage) {
  const std::vector<const nlohmann::json*> steps = steps_of(stage, "pretokenizers");
  if (steps.empty()) refuse(kRole, "missing");
  if (steps.size() > kMaxSteps) fail("its pre-tokenizer has more than {} steps", kMaxSteps);
  for (const nlohmann::json* step : steps)
    steps_.push_back(parse_step(*step, step == steps.back()));
}

PreTokenizer::Step PreTokenizer::parse_step(const nlohmann::json& step, bool last) {
  const std::string kind = string_field(step, "type");
  if (kind != "ByteLevel" && kind != "Split" && kind != "Digits") refuse(kRole, kind);
  if (last != (kind == "ByteLevel")) {
    refuse(kRole, last ? kind + " with no ByteLevel after it" : "ByteLevel with a step after it");
  }
  if (kind == "Split") return {split_pattern(step)};
  if (kind == "Digits") {
    return {Pattern(flag_field(step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)")};
  }
  Step byte_level = {.add_prefix_space = flag_field(step, "add_prefix_space", true)};
  if (flag_field(step, "use_regex", true)) byte_level.pattern.emplace(kByteLevelPattern);
  return byte_level;
}

void PreTokenizer::split_from(std::size_t index, std::string_view text,
                              const PieceVisitor& visit) const {
  if (index == steps_.size()) return visit(text);
  const Step& step = steps_[index];
  std::string spaced;
  if (step.add_prefix_space && !text.starts_with(' ')) text = spaced.append(" ").append(text);
  const auto pass_on = [&](std::string_view piece) { split_from(index + 1, piece, visit); };
  if (step.pattern) {
    step.pattern->split(text, std::cref(pass_on));
  } else {
    pass_on(text);
  }
}

}  // namespace gradatim::hub
