#include "backends/cpu/runtime/team.h"

#include <omp.h>

#include <algorithm>

#include "distributed/communicator.h"

namespace gradatim::cpu {
namespace {

constexpr int kPartBits = 24;
// A microsecond or two: a thread that is on its way claims its own parts within that.
constexpr std::int64_t kPatientSpins = 64;

}  // namespace

// One thread's way through one schedule.
class Team::Walk {
 public:
  Walk(Team& team, const Schedule& schedule, const Frame& frame, Timesheet* timesheet)
      : team_(team),
        own_(team.progress_[team.thread_]),
        size_(static_cast<int>(team.progress_.size())),
        schedule_(schedule),
        jobs_(schedule.jobs),
        frame_(frame),
        timesheet_(timesheet),
        first_number_(team.next_job_) {}

  void run() {
    const auto count = static_cast<int>(jobs_.size());
    for (int job = 0; job < count; ++job) {
      if (jobs_[job].kind == Job::Kind::loop) {
        run_loop(job);
      } else if (has_unclaimed(team_.thread_, job)) {
        finish(jobs_[job].after);
        if (jobs_[job].kind == Job::Kind::collective) {
          run_collective(job);
        } else {
          run_unclaimed(team_.thread_, job);
        }
      }
    }
    finish(count);
    team_.next_job_ = first_number_ + count;
  }

 private:
  Ticket ticket(int job, std::int64_t part = 0) const {
    return ((first_number_ + job) << kPartBits) + part;
  }

  // ---- Claiming

  Range offered_to(int thread, int job) const {
    const int parts = jobs_[job].parts;
    if (parts == size_) return {thread, thread + 1};
    if (parts > size_) return share(parts, size_, thread);
    const int part = (thread + size_ - jobs_[job].first_thread % size_) % size_;
    return {part, part < parts ? part + 1 : part};
  }

  bool has_unclaimed(int thread, int job) const {
    return offered_to(thread, job).size() > 0 &&
           team_.progress_[thread].unclaimed < ticket(job + 1);
  }

  // The parts of earlier jobs that this thread was offered must all have been claimed.
  std::optional<int> claim(int thread, int job) {
    const Range offered = offered_to(thread, job);
    std::atomic<Ticket>& unclaimed = team_.progress_[thread].unclaimed;
    for (Ticket seen = unclaimed; seen < ticket(job + 1);) {
      const std::int64_t part = std::max(seen - ticket(job), offered.begin);
      const Ticket next = part + 1 < offered.end ? ticket(job, part + 1) : ticket(job + 1);
      if (unclaimed.compare_exchange_weak(seen, next)) return static_cast<int>(part);
    }
    return std::nullopt;
  }

  // ---- Running

  void run_unclaimed(int thread, int job) {
    own_.running.store(first_number_ + job, std::memory_order_release);
    while (const std::optional<int> part = claim(thread, job)) run_part(job, *part);
    own_.running = Progress::kIdle;
    own_.room.notify();
  }

  // No other thread may take it, so it counts as claimed only once it has ended.
  void run_collective(int job) {
    run_part(job, 0);
    own_.unclaimed.exchange(ticket(job + 1));
    own_.room.notify();
  }

  void run_loop(int job) {
    finish(job);
    const int task = schedule_.tasks_of(jobs_[job]).front();
    team_.next_job_ = first_number_ + job + 1;
    schedule_.tasks[task]->run_with(team_, frame_);
    first_number_ = team_.next_job_ - (job + 1);
    claimed_ = ended_ = job + 1;
    if (timesheet_ != nullptr) timesheet_->ran(task);
  }

  void run_part(int job, int part) {
    const Job::Kind kind = jobs_[job].kind;
    if (kind != Job::Kind::collective && frame_.failure->precedes(ticket(job, part))) return;
    try {
      for (const int task : schedule_.tasks_of(jobs_[job])) {
        if (kind == Job::Kind::shared) {
          schedule_.tasks[task]->run(frame_, part);
        } else {
          schedule_.tasks[task]->run_alone(frame_);
        }
        if (frame_.communicator != nullptr && team_.thread_ == 0) frame_.communicator->progress();
        if (timesheet_ != nullptr) timesheet_->ran(task);
      }
    } catch (const distributed::SharedError&) {
      frame_.failure->record(ticket(job, part), /*is_shared=*/true);
    } catch (...) {
      frame_.failure->record(ticket(job, part), /*is_shared=*/false);
    }
  }

  // ---- Waiting

  // Returns when the first so many jobs have ended.
  void finish(int count) {
    for (; claimed_ < count; ++claimed_) help_with(claimed_);
    wait_for_running(count);
  }

  // Afterwards all its parts have been claimed.
  void help_with(int job) {
    if (jobs_[job].kind == Job::Kind::collective) {
      wait_until(0, job, [&] { return !has_unclaimed(0, job); });
      return;
    }
    std::int64_t patience = std::min(team_.spins_, kPatientSpins);
    // Each thread starts with its neighbour, so that they seldom meet.
    for (int step = 1; step < size_; ++step) {
      const int other = team_.thread_ + step - (team_.thread_ + step < size_ ? 0 : size_);
      if (!has_unclaimed(other, job)) continue;
      wait_for_running(jobs_[job].after);
      if (!spin_until(patience, [&] { return !has_unclaimed(other, job); }))
        run_unclaimed(other, job);
    }
  }

  // All the parts of the first so many jobs have been claimed. A thread that still has one of them
  // therefore shows its job.
  void wait_for_running(int count) {
    if (count <= ended_) return;
    for (int other = 0; other < size_; ++other) {
      const std::atomic<std::int64_t>& running = team_.progress_[other].running;
      const std::int64_t job = running - first_number_;
      if (job >= count) continue;
      wait_until(other, static_cast<int>(std::max<std::int64_t>(job, 0)),
                 [&] { return running >= first_number_ + count; });
    }
    ended_ = count;
  }

  void wait_until(int thread, int job, const auto& holds) {
    team_.progress_[thread].room.wait_until(team_.spins_, holds);
    if (timesheet_ != nullptr) timesheet_->waited_for(job);
  }

  Team& team_;
  Progress& own_;
  int size_;
  const Schedule& schedule_;
  const std::vector<Job>& jobs_;
  const Frame& frame_;
  Timesheet* timesheet_;
  // A job's number in the run is this plus its place in the schedule.
  std::int64_t first_number_;
  // This thread knows that so many jobs have no unclaimed part, and that so many have ended.
  int claimed_ = 0;
  int ended_ = 0;
};

Team::Team(std::span<Progress> progress, const WaitPolicy& policy)
    : progress_(progress.first(omp_get_num_threads())),
      thread_(omp_get_thread_num()),
      spins_(policy.spins()) {}

void Team::run(const Schedule& schedule, const Frame& frame, Timesheet* timesheet) {
  Walk(*this, schedule, frame, timesheet).run();
}

}  // namespace gradatim::cpu
