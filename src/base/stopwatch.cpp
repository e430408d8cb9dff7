#include "base/stopwatch.h"

#include <algorithm>
#include <utility>

namespace gradatim {
namespace {

thread_local Stopwatch* current_stopwatch = nullptr;

}  // namespace

Stopwatch::Stopwatch(std::string_view rest)
    : outer_(std::exchange(current_stopwatch, this)), entries_{{rest}} {}

Stopwatch::~Stopwatch() { current_stopwatch = outer_; }

double Stopwatch::seconds() const {
  return std::chrono::duration<double>(Clock::now() - start_).count();
}

const std::vector<Stopwatch::Entry>& Stopwatch::entries() {
  switch_to(entries_[running_].stage);
  return entries_;
}

std::string_view Stopwatch::switch_to(std::string_view stage) {
  const Clock::time_point now = Clock::now();
  entries_[running_].seconds += std::chrono::duration<double>(now - switched_).count();
  switched_ = now;
  const std::string_view previous = entries_[running_].stage;
  running_ = std::ranges::find(entries_, stage, &Entry::stage) - entries_.begin();
  if (running_ == entries_.size()) entries_.push_back({stage});
  return previous;
}

Stage::Stage(std::string_view name) : stopwatch_(current_stopwatch) {
  if (stopwatch_ != nullptr) outer_ = stopwatch_->switch_to(name);
}

Stage::~Stage() {
  if (stopwatch_ != nullptr) stopwatch_->switch_to(outer_);
}

}  // namespace gradatim
