#include "backends/cpu/runtime/loop_tasks.h"

#include "backends/cpu/runtime/team.h"
#include "base/shape.h"
#include "base/storage.h"

namespace gradatim::cpu {
namespace {

// Each thread keeps the addresses of the body's buffers at the start of its scratch memory.
class BodyTask : public Task {
 public:
  explicit BodyTask(Body body)
      : body_(std::move(body)), demands_(Demands::of(body_.schedule.tasks)) {}

  std::int64_t scratch_bytes() const final { return table_bytes() + demands_.scratch_bytes; }
  bool is_collective() const final { return demands_.is_collective; }

 protected:
  const Schedule& schedule() const { return body_.schedule; }

  Frame enter(const Frame& outer, std::int64_t round) const {
    const std::span table(reinterpret_cast<std::byte**>(outer.scratch), body_.buffers.size());
    for (std::size_t i = 0; i < table.size(); ++i) {
      const auto& [start, step, listed] = body_.buffers[i];
      table[i] = listed.empty() ? outer.at(start) + round * step : outer.at(listed[round]);
    }
    return {table, outer.kernels, outer.scratch + table_bytes(), outer.communicator, outer.failure};
  }

  void run_round(const Frame& outer, std::int64_t round) const {
    const Frame frame = enter(outer, round);
    for (const std::unique_ptr<Task>& task : body_.schedule.tasks) task->run_alone(frame);
  }

 private:
  std::int64_t table_bytes() const {
    return round_up(std::ssize(body_.buffers) * std::int64_t{sizeof(std::byte*)}, kAlignment);
  }

  Body body_;
  Demands demands_;
};

class ScanTask final : public BodyTask {
 public:
  ScanTask(Body body, std::int64_t length, bool reverse)
      : BodyTask(std::move(body)), length_(length), reverse_(reverse) {}

  int parts() const override { return schedule().threads; }
  bool needs_team() const override { return parts() > 1 || is_collective(); }

  void run(const Frame& frame, int /*part*/) const override {
    for (std::int64_t done = 0; done < length_; ++done) run_round(frame, position(done));
  }

  void run_with(Team& team, const Frame& frame) const override {
    for (std::int64_t done = 0; done < length_; ++done)
      team.run(schedule(), enter(frame, position(done)));
  }

 private:
  std::int64_t position(std::int64_t done) const { return reverse_ ? length_ - 1 - done : done; }

  std::int64_t length_;
  bool reverse_;
};

class ParallelTask final : public BodyTask {
 public:
  ParallelTask(Body body, int parts) : BodyTask(std::move(body)), parts_(parts) {}

  int parts() const override { return parts_; }
  void run(const Frame& frame, int part) const override { run_round(frame, part); }

 private:
  int parts_;
};

class NativeLoopTask final : public Task {
 public:
  NativeLoopTask(KernelId kernel, const std::vector<Binding>& buffers, std::int64_t length,
                 bool reverse)
      : kernel_(kernel), length_(length) {
    for (const auto& [start, step, listed] : buffers) {
      starts_.push_back({start.buffer, start.offset + (reverse ? (length - 1) * step : 0)});
      steps_.push_back(reverse ? -step : step);
    }
  }

  int parts() const override { return 1; }
  std::int64_t scratch_bytes() const override {
    return std::ssize(starts_) * std::int64_t{sizeof(std::intptr_t)};
  }

  void run(const Frame& frame, int /*part*/) const override {
    auto* starts = reinterpret_cast<std::intptr_t*>(frame.scratch);
    for (std::size_t i = 0; i < starts_.size(); ++i) starts[i] = frame.number(starts_[i]);
    frame.kernel<NativeLoop>(kernel_)(length_, starts, steps_.data());
  }

 private:
  KernelId kernel_;
  std::int64_t length_;
  std::vector<Address> starts_;
  std::vector<std::int64_t> steps_;
};

}  // namespace

std::unique_ptr<Task> make_scan_task(Body body, std::int64_t length, bool reverse) {
  return std::make_unique<ScanTask>(std::move(body), length, reverse);
}

std::unique_ptr<Task> make_parallel_task(Body body, int parts) {
  return std::make_unique<ParallelTask>(std::move(body), parts);
}

std::unique_ptr<Task> make_native_loop_task(KernelId kernel, const std::vector<Binding>& buffers,
                                            std::int64_t length, bool reverse) {
  return std::make_unique<NativeLoopTask>(kernel, buffers, length, reverse);
}

}  // namespace gradatim::cpu
