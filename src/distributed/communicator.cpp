#include "distributed/communicator.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace gradatim::distributed {
namespace {

// Every rendezvous sends this, so that ranks that are doing different things can still compare.
struct Greeting {
  enum class State : std::uint64_t { ready, failed, leaving };

  State state = State::ready;
  Hash hash;
  // An Error::Code. It is wide so that no padding is sent.
  std::uint64_t code = 0;
  // What it is doing, or its error.
  std::array<char, 1000> text{};

  std::string_view said() const { return text.data(); }
};

Greeting greeting(Greeting::State state, const Hash& hash, std::string_view text,
                  Error::Code code = Error::Code::invalid) {
  Greeting made{state, hash, static_cast<std::uint64_t>(code)};
  text.copy(made.text.data(), made.text.size() - 1);
  return made;
}

[[noreturn]] void report_departure(int rank, std::string_view doing) {
  throw SharedError(fmt::format(
      "rank {} has ended, while others are {}; every rank must make the same calls", rank, doing));
}

}  // namespace

Error as_error(const std::exception& thrown) {
  const auto* ours = dynamic_cast<const Error*>(&thrown);
  return ours != nullptr ? *ours : Error(thrown.what());
}

void Communicator::gather(std::span<const std::byte> row, std::byte* received) {
  start({row.data(), received, std::ssize(row)});
  wait(received);
}

void Communicator::rendezvous(const Intent& intent, const std::optional<Error>& error) {
  using enum Greeting::State;
  if (departed_) report_departure(*departed_, intent.doing);
  doing_ = intent.doing;
  const std::vector<Greeting> all =
      gather(error ? greeting(failed, intent.hash, error->what(), error->code())
                   : greeting(ready, intent.hash, intent.doing));

  if (const auto gone = std::ranges::find(all, leaving, &Greeting::state); gone != all.end())
    report_departure(departed_.emplace(gone - all.begin()), intent.doing);
  if (const auto first = std::ranges::find(all, failed, &Greeting::state); first != all.end()) {
    const bool is_common = std::ranges::count(all, first->said(), &Greeting::said) == size_;
    throw SharedError(is_common && error
                          ? error->what()
                          : fmt::format("on rank {}: {}", first - all.begin(), first->said()),
                      static_cast<Error::Code>(first->code));
  }
  for (int other = 1; other < size_; ++other) {
    if (all[other].said() != all[0].said()) {
      throw SharedError(fmt::format(
          "rank 0 is {}, but rank {} is {}; every rank must make the same calls in the same order",
          all[0].said(), other, all[other].said()));
    }
    if (all[other].hash != all[0].hash) {
      throw SharedError(fmt::format("ranks 0 and {} differ when {} (hashes {:.8} and {:.8}); {}",
                                    other, intent.doing, all[0].hash.hex(), all[other].hash.hex(),
                                    intent.remedy));
    }
  }
}

void Communicator::together(const std::string& doing, const std::function<void()>& work) {
  std::optional<Error> failure;
  try {
    work();
  } catch (const SharedError&) {
    throw;
  } catch (const std::exception& error) {
    if (size_ == 1) throw;
    failure = as_error(error);
  }
  rendezvous({doing}, failure);
}

void Communicator::leave() {
  using enum Greeting::State;
  if (departed_ == rank_) return;
  doing_ = "ending";
  // A rank that wanted to go on gets an error in the first round, and leaves in a later one.
  for (bool is_last = false; !is_last;) {
    is_last =
        std::ranges::count(gather(greeting(leaving, {}, "")), leaving, &Greeting::state) == size_;
  }
  departed_ = rank_;
}

}  // namespace gradatim::distributed
