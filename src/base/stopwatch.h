// Where a thread's time goes, by named stage.
#pragma once

#include <chrono>
#include <string_view>
#include <vector>

namespace gradatim {

// While it lives, it times the stages that this thread enters. A stage's time leaves out that of
// the stages within it, so the times add up to the whole.
class Stopwatch {
 public:
  struct Entry {
    std::string_view stage;
    double seconds = 0;
  };

  // `rest` names the time outside all stages.
  explicit Stopwatch(std::string_view rest);
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch();

  double seconds() const;
  // Up to now, in the order in which the stages were first entered.
  const std::vector<Entry>& entries();

 private:
  friend class Stage;
  using Clock = std::chrono::steady_clock;

  // Returns the stage that was running.
  std::string_view switch_to(std::string_view stage);

  Stopwatch* outer_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point switched_ = start_;
  std::vector<Entry> entries_;
  std::size_t running_ = 0;
};

// The thread is in this stage while it lives. With no stopwatch it does nothing.
class Stage {
 public:
  // The name must outlive the stopwatch.
  explicit Stage(std::string_view name);
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage();

 private:
  Stopwatch* stopwatch_;
  std::string_view outer_;
};

// What `work` returns, in a stage of this name.
auto timed(std::string_view name, const auto& work) {
  const Stage stage(name);
  return work();
}

}  // namespace gradatim
