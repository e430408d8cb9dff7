#include "data/data_summary.h"

#include <fmt/format.h>

namespace gradatim::data {
namespace {

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace

std::string describe(const DataSummary& summary) {
  const std::string sequences = counted(summary.sequences, "sequence");
  const std::string files = counted(summary.files, "file");
  if (summary.examples == 0) {
    return fmt::format(
        "{} of {} tokens ({} left over), from {} of plain text{}", sequences, summary.length,
        counted(summary.tokens_left_out, "token"), files,
        summary.looks_like_json
            ? "\nWarning: the text starts like JSON; to read it as records, end its name in .jsonl"
            : "");
  }
  std::string text = fmt::format("{} of up to {} tokens, from {} in {}; {} of {} are learned",
                                 sequences, summary.length, counted(summary.examples, "example"),
                                 files, summary.targets, counted(summary.tokens, "token"));
  const auto add = [&](std::string_view action, const DataSummary::Tally& tally,
                       std::string_view reason) {
    if (tally.count == 0) return;
    text += fmt::format("\n{} {} {} (the first is {})", action, counted(tally.count, "example"),
                        reason, tally.first);
  };
  add("Cut", summary.cut,
      fmt::format("to data.length, losing {}", counted(summary.tokens_left_out, "token")));
  add("Skipped", summary.skipped_long_prompt, "whose prompt alone fills data.length");
  add("Skipped", summary.skipped_empty, "with no text or reply to learn");
  return text;
}

}  // namespace gradatim::data
