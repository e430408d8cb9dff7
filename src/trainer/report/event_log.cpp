// A file is a series of TFRecords, each an `Event` of tensorboard/compat/proto/event.proto. The few
// fields are written here, since libprotobuf would slow the start of every command.
#include "trainer/report/event_log.h"

#include <crc32c/crc32c.h>
#include <fmt/format.h>

#include <bit>
#include <cerrno>
#include <chrono>
#include <cmath>

#include "base/error.h"

namespace gradatim::trainer {
namespace {

// The numbers of the fields of each message.
constexpr int kEventWallTime = 1, kEventStep = 2, kEventFileVersion = 3, kEventSummary = 5,
              kEventSessionLog = 7;
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1, kValueSimple = 2;
constexpr int kSessionStatus = 1, kStatusStart = 1;

constexpr std::string_view kEventFilePrefix = "events.out.tfevents.";

template <class Number>
std::string little_endian(Number value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// One for each of protobuf's wire types.
std::string integer_field(int number, std::int64_t value) {
  return varint(number << 3) + varint(value);
}
std::string double_field(int number, double value) {
  return varint(number << 3 | 1) + little_endian(value);
}
std::string bytes_field(int number, std::string_view value) {
  return varint(number << 3 | 2) + varint(value.size()) + std::string(value);
}
std::string float_field(int number, float value) {
  return varint(number << 3 | 5) + little_endian(value);
}

// Both parts of a TFRecord, the length and the data, end in their masked CRC.
std::string with_checksum(const std::string& bytes) {
  constexpr std::uint32_t kMask = 0xa282ead8;
  return bytes + little_endian(std::rotr(crc32c::Crc32c(bytes), 15) + kMask);
}

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

// TensorBoard reads the files in the order of their names.
EventLog::EventLog(const std::filesystem::path& folder, std::int64_t steps_done)
    : path_(folder / fmt::format("{}{:.6f}", kEventFilePrefix, unix_time())) {
  std::error_code shown_by_writing;
  create_directory(folder, shown_by_writing);
  file_.open(path_, std::ios::binary);
  write(0, bytes_field(kEventFileVersion, "brain.Event:2"));
  // A run that starts over repeats the evaluation of step 0 too.
  write(steps_done == 0 ? 0 : steps_done + 1,
        bytes_field(kEventSessionLog, integer_field(kSessionStatus, kStatusStart)));
}

void EventLog::add(const Metrics& metrics) {
  std::string summary;
  const auto scalar = [&](std::string_view tag, double value) {
    summary += bytes_field(kSummaryValue, bytes_field(kValueTag, tag) +
                                              float_field(kValueSimple, static_cast<float>(value)));
  };
  if (metrics.step > 0) {
    scalar("train/loss", metrics.loss);
    scalar("train/grad_norm", metrics.grad_norm);
    scalar("train/learning_rate", metrics.lr);
    scalar("train/tokens_per_second", static_cast<double>(metrics.tokens) / metrics.seconds);
  }
  if (metrics.eval_loss) {
    scalar("eval/loss", *metrics.eval_loss);
    scalar("eval/perplexity", std::exp(*metrics.eval_loss));
  }
  if (metrics.eval_token_accuracy) scalar("eval/token_accuracy", *metrics.eval_token_accuracy);
  write(metrics.step, bytes_field(kEventSummary, summary));
}

void EventLog::write(std::int64_t step, std::string_view contents) {
  const std::string event = double_field(kEventWallTime, unix_time()) +
                            integer_field(kEventStep, step) + std::string(contents);
  file_ << with_checksum(little_endian<std::uint64_t>(event.size())) << with_checksum(event)
        << std::flush;
  if (!file_) fail("cannot write {}: {}", path_.string(), std::generic_category().message(errno));
}

}  // namespace gradatim::trainer
