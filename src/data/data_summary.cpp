#include "data/data_summary.h"

#include <fmt/ranges.h>

#include "base/units.h"

namespace gradatim::data {

std::string describe(const DataSummary& summary) {
  const std::string sequences = counted(summary.sequences, "sequence");
  const std::string files = counted(summary.files, "file");
  if (summary.examples == 0) {
    return fmt::format("{} of {} tokens ({} left over), from {} of plain text", sequences,
                       summary.length, counted(summary.tokens_left_out, "token"), files);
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
  add("Skipped", summary.skipped_unwanted, "whose label is false or whose weight is 0");
  add("Learned only part of", summary.shortened_reply,
      "in which the template shortens an earlier reply");
  if (!summary.ignored_fields.empty()) {
    text += fmt::format("\nIgnored the field{} {:?}", summary.ignored_fields.size() == 1 ? "" : "s",
                        fmt::join(summary.ignored_fields, ", "));
  }
  return text;
}

}  // namespace gradatim::data
