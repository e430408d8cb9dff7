#include "base/os.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <ranges>
#include <system_error>
#include <thread>
#include <vector>

#ifdef __GLIBC__
#include <gnu/libc-version.h>
#endif

#include "base/error.h"
#include "base/shape.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace gradatim::os {
namespace {

// Reads cgroup v2's "QUOTA PERIOD", or v1's two files. No limit is spelled "max" or -1.
std::optional<int> quota_in(const std::filesystem::path& folder) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(ceil_div(quota, period));
}

// The process's cgroup and its ancestors, whose limits all apply: those of version 2, and those of
// this controller in version 1.
std::vector<std::filesystem::path> cgroup_folders(const std::filesystem::path& root,
                                                  const std::string& controller) {
  const std::filesystem::path mount = root / "sys/fs/cgroup";
  std::vector<std::filesystem::path> folders = {mount, mount / controller};
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is "ID:CONTROLLERS:PATH".
  for (std::string line; std::getline(groups, line);) {
    const std::size_t path = line.find(":/");
    if (path == std::string::npos) continue;
    const bool is_unified = line.starts_with("0::");
    if (!is_unified && line.find(controller) > path) continue;
    std::filesystem::path folder = is_unified ? mount : mount / controller;
    for (const auto& name : std::filesystem::path(line.substr(path + 2)))
      folders.push_back(folder /= name);
  }
  return folders;
}

// mpirun passes on SIGUSR1, and Slurm can send it ahead of a time limit. SIGPIPE is only held off:
// Ctrl-C also ends a program that reads our output, such as tee.
constexpr std::array kStopSignals = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGPIPE};
std::array<struct sigaction, kStopSignals.size()> earlier_actions;
std::atomic<int> stop_signal;
std::atomic<std::chrono::steady_clock::time_point> stop_time;
static_assert(decltype(stop_time)::is_always_lock_free);

void request_stop(int signal) {
  const int saved_errno = errno;
  const auto now = std::chrono::steady_clock::now();
  if (stop_signal == 0) {
    stop_time = now;
    stop_signal = signal;
    const std::string_view notice = signal == SIGINT
                                        ? "\nStopping after this step; Ctrl-C again quits at once\n"
                                        : "\nStopping after this step\n";
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, notice.data(), notice.size());
  } else if (signal == SIGINT && now - stop_time.load() >= std::chrono::seconds(1)) {
    // Any sooner, it is the same key press again, passed on by a wrapper.
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
  errno = saved_errno;
}

}  // namespace

void* map_pages(std::size_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
  madvise(pages, size, MADV_HUGEPAGE);
#endif
  return pages;
}

void prefer_huge_pages([[maybe_unused]] const void* block, [[maybe_unused]] std::size_t size) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  void* first = const_cast<void*>(block);
  if (std::align(kHugePage, kHugePage, first, size) != nullptr)
    madvise(first, size / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

void unmap_pages(void* pages, std::size_t size) { munmap(pages, size); }

// Delegating makes the destructor close the file if the body throws.
FileLock::FileLock(const std::filesystem::path& path, const std::function<void()>& on_wait)
    : FileLock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (file_ >= 0 && flock(file_, LOCK_EX | LOCK_NB) == 0) return;
  if (file_ >= 0 && errno == EWOULDBLOCK) {
    on_wait();
    do {
      if (flock(file_, LOCK_EX) == 0) return;
    } while (errno == EINTR);
  }
  const std::string cause = std::generic_category().message(errno);
  fail("cannot lock {}: {}", path.string(), cause);
}

FileLock::~FileLock() {
  if (file_ >= 0) close(file_);
}

StopRequest::StopRequest() {
  stop_signal = 0;
  struct sigaction action{};
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < kStopSignals.size(); ++i) {
    const int signal = kStopSignals[i];
    sigaction(signal, nullptr, &earlier_actions[i]);
    const bool is_under_nohup = signal == SIGHUP && earlier_actions[i].sa_handler == SIG_IGN;
    action.sa_handler = signal == SIGPIPE || is_under_nohup ? SIG_IGN : request_stop;
    sigaction(signal, &action, nullptr);
  }
}

StopRequest::~StopRequest() {
  for (std::size_t i = 0; i < kStopSignals.size(); ++i)
    sigaction(kStopSignals[i], &earlier_actions[i], nullptr);
}

int StopRequest::signal() { return stop_signal; }

std::error_code sync_file(const std::filesystem::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const int error = file >= 0 && fsync(file) == 0 ? 0 : errno;
  if (file >= 0) close(file);
  return {error, std::generic_category()};
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<std::filesystem::path> cache_home() {
  if (auto folder = environment("XDG_CACHE_HOME")) return *folder;
  if (auto home = environment("HOME")) return std::filesystem::path(*home) / ".cache";
  return std::nullopt;
}

std::optional<int> processor_quota() {
  std::optional<int> least;
  for (const std::filesystem::path& folder : cgroup_folders("/", "cpu")) {
    if (const auto quota = quota_in(folder)) least = std::min(*quota, least.value_or(*quota));
  }
  return least;
}

ProcessorSet allowed_processors() {
  ProcessorSet allowed;
#ifdef __linux__
  if (cpu_set_t mask; sched_getaffinity(0, sizeof(mask), &mask) == 0) {
    for (std::size_t i = 0; i < allowed.size(); ++i) allowed[i] = CPU_ISSET(i, &mask);
    return allowed;
  }
#endif
  const std::size_t count =
      std::clamp<std::size_t>(std::thread::hardware_concurrency(), 1, allowed.size());
  return ~allowed >> (allowed.size() - count);
}

void allow_processors([[maybe_unused]] const ProcessorSet& processors) {
#ifdef __linux__
  cpu_set_t mask{};
  for (std::size_t i = 0; i < processors.size(); ++i) {
    if (processors[i]) CPU_SET(i, &mask);
  }
  sched_setaffinity(0, sizeof(mask), &mask);
#endif
}

const std::string& describe_machine() {
  // Never destroyed: a static object's destructor may still compile a step.
  static const std::string& description = *new std::string([] {
    std::string text = std::to_string(sysconf(_SC_NPROCESSORS_CONF));
#ifdef __GLIBC__
    for (const int cache : {_SC_LEVEL1_DCACHE_SIZE, _SC_LEVEL2_CACHE_SIZE, _SC_LEVEL3_CACHE_SIZE})
      text += " " + std::to_string(sysconf(cache));
    text += std::string(" glibc ") + gnu_get_libc_version();
#endif
    return text;
  }());
  return description;
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::optional<std::filesystem::path> find_program(const std::string& name) {
  const std::string folders = environment("PATH").value_or("");
  for (const auto folder : std::views::split(folders, ':')) {
    const auto path = std::filesystem::path(folder.begin(), folder.end()) / name;
    if (access(path.c_str(), X_OK) == 0) return canonical(path);
  }
  return std::nullopt;
}

void* loaded_library(const char* name) { return dlopen(name, RTLD_NOW | RTLD_NOLOAD); }

void* load_library(const std::filesystem::path& path) {
  // Its plug-ins may look for its symbols.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) fail("{}", dlerror());
  return library;
}

void* load_private_library(const std::filesystem::path& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("{}", dlerror());
  return library;
}

std::filesystem::path own_library() {
  static constexpr char kInside = 0;
  Dl_info info{};
  if (dladdr(&kInside, &info) == 0) fail("cannot find the library's own file");
  return std::filesystem::weakly_canonical(info.dli_fname);
}

void* find_symbol(void* library, const char* name) {
  // A program that is linked to the library may have its own copy of a variable, which then counts.
  void* symbol = dlsym(RTLD_DEFAULT, name);
  return symbol != nullptr ? symbol : dlsym(library, name);
}

std::int64_t memory_limit(const std::filesystem::path& root) {
  std::int64_t least = std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  for (const std::filesystem::path& folder : cgroup_folders(root, "memory")) {
    // No limit is spelled "max", or is a huge number. Past memory.high the kernel does not kill a
    // process, but throttles it to a crawl.
    for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      if (std::int64_t limit = 0; std::ifstream(folder / file) >> limit)
        least = std::min(least, limit);
    }
  }
  return least;
}

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

int process_id() { return getpid(); }

std::int64_t peak_resident_bytes() {
  // On Linux the other figure starts at the size of the process that launched this one.
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (std::int64_t kib = 0; word == "VmHWM:" && status >> kib) return kib * 1024;
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return usage.ru_maxrss;
#else
  return usage.ru_maxrss * 1024;
#endif
}

bool stderr_is_terminal() { return isatty(STDERR_FILENO) != 0; }

}  // namespace gradatim::os
