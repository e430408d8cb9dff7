#include "lowering/commands.h"

#include <algorithm>
#include <numeric>

namespace gradatim::lowering {
namespace {

using Views = Accesses::Views;

void add_to(Views& views, const View& view) { views.push_back(&view); }
template <class Optional>
void add_to(Views& views, const Optional& view) {
  if (view) views.push_back(&*view);
}

// Those that are there.
Views present(const auto&... views) {
  Views found;
  (add_to(found, views), ...);
  return found;
}

std::vector<View> copies_of(const Views& views) {
  std::vector<View> copies;
  copies.reserve(views.size());
  for (const View* view : views) copies.push_back(*view);
  return copies;
}

Accesses accesses_of(const LoopNest& nest) {
  Accesses found;
  for (const Kernel::Node& node : nest.kernel.nodes()) {
    if (node.tensor >= 0 && node.role != Kernel::Role::counter)
      found.reads.push_back(&nest.tensors[node.tensor]);
  }
  for (const Kernel::Store& store : nest.kernel.stores())
    found.writes.push_back(&nest.tensors[store.tensor]);
  return found;
}

Accesses accesses_of(const Matmul& m) {
  Accesses found{present(m.a, m.packed_b ? *m.packed_b : m.b), present(m.result)};
  if (m.accumulate) found.reads.push_back(&m.result);
  if (!m.epilogue) return found;
  const auto is_other = [&](const View* view) { return !view->coincides_with(m.result); };
  const Accesses later = accesses_of(*m.epilogue);
  std::ranges::copy_if(later.reads, std::back_inserter(found.reads), is_other);
  std::ranges::copy_if(later.writes, std::back_inserter(found.writes), is_other);
  return found;
}

Accesses accesses_of(const Pack& pack) { return {present(pack.matrix), present(pack.copy)}; }

Accesses accesses_of(const GroupedMatmul& m) {
  return {present(m.a, m.b, m.offsets), present(m.result)};
}

Accesses accesses_of(const Attention& a) {
  if (!a.d_output) {
    return {present(a.query, a.key, a.value, a.mask, a.documents, a.random_key),
            present(a.output, a.log_sum_exp, a.shift, a.norm)};
  }
  return {present(a.query, a.key, a.value, a.mask, a.documents, a.random_key, a.output,
                  a.log_sum_exp, a.shift, a.norm, a.mean, a.d_output),
          present(a.d_query, a.d_key, a.d_value)};
}

Accesses accesses_of(const Convolution& c) {
  return {present(c.input, c.weight, c.d_output), present(c.result)};
}

Accesses accesses_of(const Resample& r) {
  return {present(r.operand, r.positions, r.weights), present(r.result)};
}
Accesses accesses_of(const Gather& g) { return {present(g.table, g.indices), present(g.result)}; }
Accesses accesses_of(const ScatterAdd& s) {
  return {present(s.table, s.indices, s.updates), present(s.table)};
}
Accesses accesses_of(const Cumsum& c) { return {present(c.operand), present(c.result)}; }
Accesses accesses_of(const Sort& s) { return {present(s.operand), present(s.result)}; }
Accesses accesses_of(const Collective& c) { return {present(c.sent), present(c.received)}; }
Accesses accesses_of(const Check& check) { return {present(check.condition), {}}; }
Accesses accesses_of(const Print& print) { return {present(print.value), {}}; }

Accesses accesses_of(const Repeat& repeat) {
  std::vector<bool> is_read(repeat.bindings.size());
  std::vector<bool> is_written(repeat.bindings.size());
  const auto mark = [&](const Views& views, std::vector<bool>& marks) {
    for (const View* view : views) {
      const Buffer& buffer = repeat.body->buffers[view->address.buffer];
      if (buffer.space == Buffer::Space::input) marks[buffer.at] = true;
    }
  };
  for (const Command& command : repeat.body->commands) {
    const Accesses inner = command.accesses();
    mark(inner.reads, is_read);
    mark(inner.writes, is_written);
  }
  Accesses found;
  for (std::size_t i = 0; i < repeat.bindings.size(); ++i) {
    for (const View& tensor : repeat.bindings[i].tensors) {
      if (is_read[i]) found.reads.push_back(&tensor);
      if (is_written[i]) found.writes.push_back(&tensor);
    }
  }
  return found;
}

}  // namespace

Address Repeat::Binding::in_round(std::int64_t round) const {
  Address address = tensors[tensors.size() > 1 ? round : 0].address;
  address.offset += round * step;
  return address;
}

Accesses Command::accesses() const {
  return std::visit([](const auto& held) { return accesses_of(held); }, operation);
}

std::vector<View> Command::reads() const { return copies_of(accesses().reads); }
std::vector<View> Command::writes() const { return copies_of(accesses().writes); }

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
