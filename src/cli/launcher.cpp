#include "cli/launcher.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/os.h"
#include "base/supervisor.h"
#include "base/threads.h"
#include "data/sources.h"

namespace gradatim::cli {
namespace {

// Up to this many ranks may share fewer processors, to try sharding on a small machine.
constexpr std::int64_t kRanksOnAnyHost = 8;

// Keeps a count that was meant for a whole cluster from flooding this host. The ranks count the
// GPUs themselves: the driver would start threads here, which would take the signals.
void check_room_for(std::int64_t ranks) {
  const auto processors = static_cast<std::int64_t>(usable_processors().count());
  if (ranks <= std::max(processors, kRanksOnAnyHost)) return;
  fail(
      "cluster.ranks is {0}, but this host has {1} processors. Lower it, or start the ranks on "
      "several hosts with `mpirun -n {0}`",
      ranks, processors);
}

// Each rank opens the data itself. It has none of this process's descriptors, and of a named pipe
// it would get only a part.
void check_all_can_read(const std::filesystem::path& data) {
  std::error_code error;
  if (std::filesystem::is_other(data, error) || data == "/dev/stdin" ||
      data.parent_path() == "/dev/fd") {
    fail("several ranks cannot all read {}; save the data in a plain file", data.string());
  }
}

// Every rank reads the YAML file again. As a whole path, mpirun cannot take it for an option.
std::vector<std::string> for_ranks(std::vector<std::string> arguments) {
  std::string& first = arguments.front();
  std::error_code error;
  const bool is_file = std::filesystem::is_regular_file(first, error);
  if (!is_file && first.find('=') != std::string::npos) return arguments;
  const std::filesystem::path whole = std::filesystem::canonical(first, error);
  if (!is_file || error)
    fail("several ranks cannot all read {}; save the settings in a plain file", first);
  first = whole;
  return arguments;
}

}  // namespace

bool must_launch_ranks(const trainer::Settings& settings) {
  const bool has_launcher = os::environment("OMPI_COMM_WORLD_SIZE") ||
                            os::environment("PMIX_RANK") || os::environment("PMI_SIZE");
  return settings.cluster.ranks > 1 && settings.model.sharding != Sharding::none &&
         !settings.device.is_xla && !has_launcher;
}

int launch_ranks(const trainer::Settings& settings, const std::vector<std::string>& arguments) {
  const std::int64_t ranks = settings.cluster.ranks.value();
  check_room_for(ranks);
  for (const std::filesystem::path& list : {settings.data.train, settings.data.eval}) {
    for (const std::string& item : data::split_list(list)) check_all_can_read(item);
  }
  const std::optional<std::filesystem::path> mpirun = os::find_program("mpirun");
  if (!mpirun) {
    fail(
        "cluster.ranks needs Open MPI to start the ranks, and there is no mpirun on the PATH. "
        "Install openmpi from conda-forge or your system");
  }
  // The ranks divide the processors themselves, and run as whoever ran this.
  std::vector<std::string> command = {"mpirun", "--bind-to", "none", "--oversubscribe"};
  command.insert(command.end(), {"--allow-run-as-root", "--stdin", "none"});
  command.insert(command.end(),
                 {"--host", fmt::format("localhost:{}", ranks), "-n", std::to_string(ranks)});
  // On one host MPI needs no network, and would complain of a machine that has none.
  command.insert(command.end(), {"--mca", "btl", "^tcp"});
  command.insert(command.end(), {std::filesystem::read_symlink("/proc/self/exe"), "train"});
  std::ranges::copy(for_ranks(arguments), std::back_inserter(command));
  return os::supervise(*mpirun, std::move(command));
}

void join_launched_ranks() {
  if (os::environment("OMPI_COMM_WORLD_RANK") == "0") os::lead_supervised_job();
}

}  // namespace gradatim::cli
