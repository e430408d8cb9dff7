#include "backends/cpu/large_products.h"

#include <algorithm>

#include "backends/cpu/matmul_plan.h"
#include "backends/cpu/shared_packs.h"
#include "base/os.h"

namespace gradatim::cpu {
namespace {

using namespace lowering;

// A larger operand is packed in blocks, by each thread that reads it.
constexpr std::int64_t kSharedBytesPerThread = std::int64_t{2} << 20;
// Enough for the recurrent weights of an LSTM of width 1,024.
constexpr std::int64_t kInvariantBytes = std::int64_t{17} << 20;

// The same product, with the two axes of each of its matrices.
Matmul as_matrices(const Matmul& matmul, const MatmulPlan& plan) {
  const MatmulCall& call = plan.call;
  const auto matrix = [&](std::size_t i, DType dtype, const Loop& down, const Loop& across) {
    return View{call.tensors[i],
                {dtype, {down.extent, across.extent}},
                {down.strides[i], across.strides[i]}};
  };
  return {.spec = "mk,kn->mn",
          .a = matrix(0, plan.a.dtype, call.rows, call.depth),
          .b = matrix(1, plan.b.dtype, call.depth, call.columns),
          .result = matrix(2, matmul.result.type.dtype, call.rows, call.columns),
          .accumulate = matmul.accumulate,
          .rounds_a = plan.a.rounds,
          .rounds_b = plan.b.rounds};
}

// The nest over the product's two axes, if it can run on some blocks before others are computed.
std::optional<LoopNest> as_epilogue(const Command& command, const Matmul& matmul) {
  const auto* nest = std::get_if<LoopNest>(&command.operation);
  const View& result = matmul.result;
  if (nest == nullptr || nest->axis || numel(nest->shape) != result.type.numel()) return {};
  LoopNest epilogue{nest->kernel, result.type.shape};
  bool meets_result = false;
  for (const View& tensor : nest->tensors) {
    const std::optional<View> matrix = tensor.broadcast(nest->shape).reshaped(epilogue.shape);
    if (!matrix) return {};
    const bool is_result = matrix->coincides_with(result);
    if (!is_result && matrix->may_overlap(result)) return {};
    meets_result |= is_result;
    epilogue.tensors.push_back(*matrix);
  }
  const bool spares_operands = std::ranges::none_of(nest->kernel.stores(), [&](const auto& store) {
    const View& written = epilogue.tensors[store.tensor];
    return written.may_overlap(matmul.a) || written.may_overlap(matmul.packed_b.value_or(matmul.b));
  });
  return meets_result && spares_operands ? std::optional(std::move(epilogue)) : std::nullopt;
}

class ProductPlanner {
 public:
  ProductPlanner(CommandList& list, const Setting& setting)
      : list_(list), setting_(setting), out_(list), packs_(out_) {}
  ProductPlanner(Repeat& repeat, ProductPlanner& outer)
      : list_(*repeat.body),
        setting_(outer.setting_.inside(repeat)),
        out_(list_),
        packs_(out_, outer.packs_, repeat) {}

  void run() {
    std::vector<Command> commands = std::exchange(list_.commands, {});
    os::reserve_in_huge_pages(list_.commands, commands.capacity());
    for (rest_ = commands; !rest_.empty();) {
      Command command = take();
      if (auto* repeat = std::get_if<Repeat>(&command.operation); repeat && !repeat->is_native)
        ProductPlanner(*repeat, *this).run();
      if (std::holds_alternative<Matmul>(command.operation)) plan(command);
      out_.add(std::move(command));
    }
  }

 private:
  Command take() {
    Command next = std::move(rest_.front());
    rest_ = rest_.subspan(1);
    return next;
  }

  void plan(Command& command) {
    auto& matmul = std::get<Matmul>(command.operation);
    const MatmulPlan plan = plan_matmul(matmul, setting_.threads);
    if (!plan.is_large) return;
    matmul = as_matrices(matmul, plan);
    share_a(matmul, plan, command.origin);
    share_b(matmul, plan, command.origin);
    if (const int layers = plan.grid.layers(); layers > 1)
      out_.add_scratch(command, (layers - 1) * matmul.result.type.bytes());
    if (!rest_.empty()) matmul.epilogue = as_epilogue(rest_.front(), matmul);
    if (matmul.epilogue) {
      const Command nest = take();
      command.name += ", then " + nest.name;
      command.flops += nest.flops;
    }
  }

  void share_a(Matmul& matmul, const MatmulPlan& plan, const ir::Origin& origin) {
    // A copy that only spreads the rows over the cache is best made where it is used.
    if (!plan.a.must_pack && (plan.a.along_depth || !plan.a.gains_from_packing)) return;
    const auto [rows, columns, depth] = plan.call.extents();
    const auto size = static_cast<std::int64_t>(size_of(plan.dtype));
    const ir::Type type{plan.dtype,
                        {packed_rows(rows), packed_row_bytes(depth, plan.dtype) / size}};
    const Pack pack{matmul.a, {.type = type}, matmul.rounds_a};
    if (const std::optional<View> copy = share(pack, plan.grid.across() > 1, origin)) {
      matmul.a = copy->sliced(0, 0, rows, 1).sliced(1, 0, depth, 1);
      matmul.rounds_a = false;
    }
  }

  void share_b(Matmul& matmul, const MatmulPlan& plan, const ir::Origin& origin) {
    if (!plan.b.must_pack && !plan.b.gains_from_packing) return;
    const auto [rows, columns, depth] = plan.call.extents();
    const PackedMatrix layout{panels_of(plan.dtype, columns, host_target()), depth, columns,
                              plan.grid.depth_block()};
    const ir::Type type{plan.dtype,
                        {layout.bytes() / static_cast<std::int64_t>(size_of(plan.dtype))}};
    const bool is_repeated = plan.grid.down() > 1 || rows > Multiplier::kBlockRows;
    matmul.packed_b =
        share({matmul.b, {.type = type}, matmul.rounds_b, layout.depth_block}, is_repeated, origin);
  }

  // `is_repeated` says whether this product alone would pack some element twice.
  std::optional<View> share(const Pack& pack, bool is_repeated, const ir::Origin& origin) {
    const std::int64_t bytes = pack.copy.type.bytes();
    const bool pays = packs_.is_invariant(pack.matrix)
                          ? bytes <= kInvariantBytes
                          : bytes <= kSharedBytesPerThread * setting_.threads &&
                                (is_repeated || is_wanted_soon(pack));
    return pays ? packs_.find_or_add(pack, origin) : packs_.find(pack);
  }

  // Whether one of the next products has the same matrix on the same side.
  bool is_wanted_soon(const Pack& pack) const {
    const View& matrix = pack.matrix;
    const std::size_t count = std::min(rest_.size(), SharedPacks::kPatience / 2);
    return std::ranges::any_of(rest_.first(count), [&](const Command& command) {
      const auto* next = std::get_if<Matmul>(&command.operation);
      if (next == nullptr || (next->a.address.buffer != matrix.address.buffer &&
                              next->b.address.buffer != matrix.address.buffer)) {
        return false;
      }
      const MatmulPlan plan = plan_matmul(*next, setting_.threads);
      const Matmul matrices = as_matrices(*next, plan);
      return plan.is_large &&
             (pack.depth_block > 0 ? matrices.b : matrices.a).coincides_with(matrix);
    });
  }

  CommandList& list_;
  Setting setting_;
  CommandBuilder out_;
  SharedPacks packs_;
  // The commands after the current one.
  std::span<Command> rest_;
};

}  // namespace

void plan_large_products(CommandList& list, const Setting& setting) {
  ProductPlanner(list, setting).run();
}

}  // namespace gradatim::cpu
