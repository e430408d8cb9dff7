#include "lowering/commands.h"

#include <algorithm>
#include <numeric>

namespace gradatim::lowering {
namespace {

using Views = std::vector<View>;

struct Accesses {
  Views reads, writes;
};

// Those that are there.
Views present(std::initializer_list<std::optional<View>> views) {
  Views found;
  for (const std::optional<View>& view : views) {
    if (view) found.push_back(*view);
  }
  return found;
}

Accesses accesses_of(const LoopNest& nest) {
  Accesses found;
  for (const Kernel::Node& node : nest.kernel.nodes()) {
    if (node.tensor >= 0 && node.role != Kernel::Role::counter)
      found.reads.push_back(nest.tensors[node.tensor]);
  }
  for (const Kernel::Store& store : nest.kernel.stores())
    found.writes.push_back(nest.tensors[store.tensor]);
  return found;
}

Accesses accesses_of(const Matmul& m) {
  return {m.accumulate ? Views{m.a, m.b, m.result} : Views{m.a, m.b}, {m.result}};
}

Accesses accesses_of(const GroupedMatmul& m) { return {{m.a, m.b, m.offsets}, {m.result}}; }

Accesses accesses_of(const Attention& a) {
  if (!a.d_output) {
    return {present({a.query, a.key, a.value, a.mask, a.documents, a.random_key}),
            present({a.output, a.log_sum_exp})};
  }
  return {present({a.query, a.key, a.value, a.mask, a.documents, a.random_key, a.output,
                   a.log_sum_exp, a.d_output}),
          present({a.d_query, a.d_key, a.d_value})};
}

Accesses accesses_of(const Convolution& c) {
  return {present({c.input, c.weight, c.d_output}), {c.result}};
}

Accesses accesses_of(const Gather& g) { return {{g.table, g.indices}, {g.result}}; }
Accesses accesses_of(const ScatterAdd& s) { return {{s.table, s.indices, s.updates}, {s.table}}; }
Accesses accesses_of(const Cumsum& c) { return {{c.operand}, {c.result}}; }
Accesses accesses_of(const Sort& s) { return {{s.operand}, {s.result}}; }
Accesses accesses_of(const Collective& c) { return {present({c.sent}), present({c.received})}; }
Accesses accesses_of(const Check& check) { return {{check.condition}, {}}; }
Accesses accesses_of(const Print& print) { return {{print.value}, {}}; }

Accesses accesses_of(const Repeat& repeat) {
  std::vector<bool> is_read(repeat.bindings.size());
  std::vector<bool> is_written(repeat.bindings.size());
  const auto mark = [&](const Views& views, std::vector<bool>& marks) {
    for (const View& view : views) {
      const Buffer& buffer = repeat.body->buffers[view.address.buffer];
      if (buffer.space == Buffer::Space::input) marks[buffer.at] = true;
    }
  };
  for (const Command& command : repeat.body->commands) {
    mark(command.reads(), is_read);
    mark(command.writes(), is_written);
  }
  Accesses found;
  for (std::size_t i = 0; i < repeat.bindings.size(); ++i) {
    const Views& tensors = repeat.bindings[i].tensors;
    if (is_read[i]) found.reads.insert(found.reads.end(), tensors.begin(), tensors.end());
    if (is_written[i]) found.writes.insert(found.writes.end(), tensors.begin(), tensors.end());
  }
  return found;
}

Accesses accesses_of(const Command& command) {
  return std::visit([](const auto& operation) { return accesses_of(operation); },
                    command.operation);
}

}  // namespace

Address Repeat::Binding::in_round(std::int64_t round) const {
  Address address = tensors[tensors.size() > 1 ? round : 0].address;
  address.offset += round * step;
  return address;
}

std::vector<View> Command::reads() const { return accesses_of(*this).reads; }
std::vector<View> Command::writes() const { return accesses_of(*this).writes; }

bool Command::may_fail() const {
  if (const auto* gather = std::get_if<Gather>(&operation)) return !gather->has_checked;
  if (const auto* scatter = std::get_if<ScatterAdd>(&operation)) return !scatter->has_checked;
  if (const auto* repeat = std::get_if<Repeat>(&operation)) return repeat->body->may_fail();
  if (const auto* collective = std::get_if<Collective>(&operation))
    return collective->kind == Collective::Kind::error_all_reduce;
  return std::holds_alternative<Check>(operation);
}

bool CommandList::may_fail() const { return std::ranges::any_of(commands, &Command::may_fail); }

std::int64_t CommandList::alignment_of(const View& view) const {
  return std::gcd(buffers[view.address.buffer].alignment, view.address.offset);
}

}  // namespace gradatim::lowering
