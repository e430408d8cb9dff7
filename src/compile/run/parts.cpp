#include "compile/run/parts.h"

#include <fmt/format.h>

#include <algorithm>

#include "compile/run/compute.h"

namespace gradatim::detail {
namespace {

// Such as a learning rate or the random counter, which a program may set between steps.
constexpr std::size_t kSmallState = 4096;

// The part that `x` has, or that the value which was assigned to it has. Needs the data mutex.
StoragePtr held_part(const Tensor& x, const distributed::CommunicatorPtr& communicator) {
  const Node* node = &node_of(x);
  while (node->role == Role::snapshot && !node->inputs.empty()) node = &node_of(node->inputs[0]);
  return node->part.communicator == communicator ? node->part.data : nullptr;
}

StoragePtr cut_out(const Storage& whole, std::int64_t bytes, int rank) {
  auto part = std::make_shared<Storage>(bytes);
  const auto size = static_cast<std::int64_t>(whole.size());
  const std::int64_t first = std::min(rank * bytes, size);
  const std::int64_t count = std::min(bytes, size - first);
  std::fill(std::copy_n(whole.data() + first, count, part->data()), part->data() + bytes,
            std::byte{0});
  return part;
}

}  // namespace

bool can_spread(const ir::Type& type) {
  return is_floating(type.dtype) && type.rank() > 0 && type.numel() > 0;
}

std::int64_t part_bytes(const ir::Type& type, int ranks) {
  return ir::Type{type.dtype, {ceil_div(type.numel(), ranks)}}.bytes();
}

ir::InputSharding sharding_of(const Tensor& x, const ProgramOptions& options) {
  if (node_of(x).role == Role::snapshot)
    return {true, options.spreads_state && can_spread(type_of(x))};
  const std::scoped_lock lock(data_mutex());
  return {false, held_part(x, options.communicator) != nullptr};
}

ProgramOptions taking(const std::vector<Tensor>& inputs, ProgramOptions options) {
  if (!options.communicator) return options;
  options.shardings.clear();
  for (const Tensor& x : inputs) options.shardings.push_back(sharding_of(x, options));
  return options;
}

StoragePtr part_of(const Tensor& x, const distributed::CommunicatorPtr& communicator) {
  std::unique_lock lock(data_mutex());
  StoragePtr part = held_part(x, communicator);
  if (!part) {
    lock.unlock();
    part = cut_out(*compute({x}, {.threads = communicator->threads}).front(),
                   part_bytes(type_of(x), communicator->size()), communicator->rank());
    lock.lock();
  }
  if (Node& node = node_of(x); node.role == Role::snapshot) {
    node.part = {communicator, part};
    node.data.clear();
    node.inputs.clear();
  }
  return part;
}

StoragePtr gather_parts(const Part& part, const ir::Type& type) {
  distributed::Communicator& ranks = *part.communicator;
  const auto padded = std::make_shared<Storage>(part.data->size() * ranks.size());
  ranks.rendezvous({fmt::format("reading a sharded {}", to_string(type))});
  const auto element_bytes = static_cast<int>(size_of(type.dtype));
  ranks.start(
      {part.data->data(), padded->data(), ceil_div(type.numel(), ranks.size()), element_bytes});
  ranks.wait(padded->data());
  return std::cmp_equal(padded->size(), type.bytes()) ? padded : cut_out(*padded, type.bytes(), 0);
}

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
    if (is_sharded || (is_state && !is_first_run && inputs[i]->size() > kSmallState)) continue;
    (is_state ? state : arguments)
        .add(hash_bytes({reinterpret_cast<const char*>(inputs[i]->data()), inputs[i]->size()}));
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
