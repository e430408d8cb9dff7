#include "base/supervisor.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <system_error>

#include "base/error.h"
#include "base/os.h"
#include "base/threads.h"

namespace gradatim::os {
namespace {

constexpr const char* kSupervisorVariable = "GRADATIM_SUPERVISOR";
constexpr const char* kTerminalVariable = "GRADATIM_SUPERVISOR_TERMINAL";
// What the leader sends in place of a status.
constexpr int kLeaderMessage = -1;
// As a shell reports a program that a signal ended, and one that it could not run.
constexpr int kEndedBySignal = 128;
constexpr int kCannotRun = 126;

// A real-time signal, since those carry a value and are never merged.
bool tell_supervisor(int message) {
  const std::string text = environment(kSupervisorVariable).value_or("");
  pid_t supervisor = 0;
  std::from_chars(text.data(), text.data() + text.size(), supervisor);
  return supervisor > 0 && sigqueue(supervisor, SIGRTMIN, {.sival_int = message}) == 0;
}

sigset_t supervised_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGRTMIN, SIGINT, SIGTERM, SIGUSR1, SIGTSTP})
    sigaddset(&signals, signal);
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  const bool is_under_nohup = hangup.sa_handler == SIG_IGN;
  if (!is_under_nohup) sigaddset(&signals, SIGHUP);
  return signals;
}

// posix_spawn cannot ask for a signal at the parent's death.
pid_t start_launcher(const std::filesystem::path& launcher, std::vector<std::string>& arguments,
                     const sigset_t& mask) {
  std::vector<char*> words;
  for (std::string& word : arguments) words.push_back(word.data());
  words.push_back(nullptr);
  // The child inherits this thread's processors, which OpenMP may have narrowed to one place.
  allow_processors(usable_processors());
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0)
    fail("cannot run {}: {}", launcher.string(), std::generic_category().message(errno));
  if (child > 0) return child;

  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  // Its group is in the terminal's background, where a write could stop it.
  std::signal(SIGTTOU, SIG_IGN);
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  if (getppid() == parent) execv(launcher.c_str(), words.data());
  std::_Exit(kCannotRun);
}

// Ctrl-Z. The launcher passes both signals on.
void suspend_with(pid_t launcher) {
  kill(launcher, SIGTSTP);
  std::raise(SIGSTOP);
  kill(launcher, SIGCONT);
}

}  // namespace

int supervise(const std::filesystem::path& launcher, std::vector<std::string> arguments) {
  setenv(kSupervisorVariable, std::to_string(getpid()).c_str(), 1);
  const char* terminal = ttyname(STDERR_FILENO);
  setenv(kTerminalVariable, terminal != nullptr ? terminal : "", 1);
  // If it were ignored, a child would leave no status.
  std::signal(SIGCHLD, SIG_DFL);
  const sigset_t signals = supervised_signals();
  sigset_t earlier;
  sigprocmask(SIG_BLOCK, &signals, &earlier);
  const pid_t child = start_launcher(launcher, arguments, earlier);
  unsetenv(kSupervisorVariable);

  pid_t leader = 0;
  int reported = 0;
  int ending = 0;
  // Once the launcher has ended, only the signals that are already there are left to read.
  const timespec no_time{};
  for (bool has_ended = false;;) {
    siginfo_t info{};
    const int signal = sigtimedwait(&signals, &info, has_ended ? &no_time : nullptr);
    if (signal < 0) {
      if (has_ended) break;
    } else if (signal == SIGRTMIN) {
      if (info.si_value.sival_int == kLeaderMessage) {
        leader = info.si_pid;
      } else if (reported == 0) {
        reported = info.si_value.sival_int;
      }
    } else if (has_ended) {
      continue;
    } else if (signal == SIGCHLD) {
      has_ended = waitpid(child, &ending, WNOHANG) == child;
    } else if (signal == SIGTSTP) {
      suspend_with(child);
    } else if (leader != 0) {
      kill(leader, signal);
    } else {
      reported = kEndedBySignal + signal;
      kill(child, SIGTERM);
    }
  }
  sigprocmask(SIG_SETMASK, &earlier, nullptr);

  if (reported != 0) return reported;
  const int status = WIFEXITED(ending) ? WEXITSTATUS(ending) : kEndedBySignal + WTERMSIG(ending);
  if (leader == 0) {
    fail("{} ended with status {} before the ranks had started; it must be that of Open MPI",
         launcher.string(), status);
  }
  return status;
}

void lead_supervised_job() {
  if (!tell_supervisor(kLeaderMessage)) return;
  const std::optional<std::string> terminal = environment(kTerminalVariable);
  // If it cannot be opened, the launcher still passes on what is written.
  const int file = terminal ? open(terminal->c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC) : -1;
  if (file < 0) return;
  std::signal(SIGTTOU, SIG_IGN);
  dup2(file, STDERR_FILENO);
  close(file);
}

int report_to_supervisor(int status) { return status == 0 || tell_supervisor(status) ? 0 : status; }

}  // namespace gradatim::os
