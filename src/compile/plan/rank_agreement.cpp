#include "compile/plan/rank_agreement.h"

namespace gradatim::detail {
namespace {

// Such as a learning rate or the random counter, which a program may set between steps.
constexpr std::size_t kSmallState = 4096;

}  // namespace

void compare_with_other_ranks(const Hash& program, const std::vector<StoragePtr>& inputs,
                              const ProgramOptions& options, bool is_first_run) {
  distributed::Communicator& ranks = *options.communicator;
  ranks.rendezvous(
      {"starting a step", program,
       "their programs are not the same. Give every rank the same model, settings, shapes, "
       "memory budget, threads and GRADATIM_TARGET, and let no branch or loop depend on a "
       "rank's own data"});
  Hasher state;
  Hasher arguments;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& [is_state, is_sharded] = options.shardings[i];
    // Reading what stays on a GPU would cost a wait for each tensor.
    const bool is_resident = !options.resident.empty() && options.resident[i];
    const bool is_costly = is_resident || (is_state && inputs[i]->size() > kSmallState);
    if (is_sharded || (is_costly && !is_first_run)) continue;
    const StoragePtr data = on_host(inputs[i]);
    (is_state ? state : arguments)
        .add(hash_bytes({reinterpret_cast<const char*>(data->data()), data->size()}));
  }
  ranks.rendezvous(
      {"comparing their state", state.finish(),
       "give every rank the same seed, weights and learning rate. Dropout differs from row "
       "to row even so"});
  ranks.rendezvous(
      {"comparing their arguments", arguments.finish(),
       "pass a rank's own rows through Ranks::concat, and all else alike on every rank"});
}

}  // namespace gradatim::detail
