#include "ir/op.h"

#include <array>

namespace gradatim::ir {
namespace {

using enum OpClass;
using enum Accepts;

struct Row {
  OpKind kind;
  OpInfo info;
};

// clang-format off
constexpr std::array<Row, kOpKindCount> kOps = {{
    {OpKind::constant,      {"constant",      source,    0,         anything}},
    {OpKind::iota,          {"iota",          source,    0,         anything}},
    {OpKind::random,        {"random",        source,    kVariadic, anything}},
    {OpKind::convert,       {"convert",       pointwise, 1,         anything}},
    {OpKind::neg,           {"neg",           pointwise, 1,         number}},
    {OpKind::abs,           {"abs",           pointwise, 1,         number}},
    {OpKind::floor,         {"floor",         pointwise, 1,         floating}},
    {OpKind::ceil,          {"ceil",          pointwise, 1,         floating}},
    {OpKind::round,         {"round",         pointwise, 1,         floating}},
    {OpKind::sqrt,          {"sqrt",          pointwise, 1,         floating}},
    {OpKind::exp,           {"exp",           pointwise, 1,         floating}},
    {OpKind::expm1,         {"expm1",         pointwise, 1,         floating}},
    {OpKind::log,           {"log",           pointwise, 1,         floating}},
    {OpKind::log1p,         {"log1p",         pointwise, 1,         floating}},
    {OpKind::sin,           {"sin",           pointwise, 1,         floating}},
    {OpKind::cos,           {"cos",           pointwise, 1,         floating}},
    {OpKind::tanh,          {"tanh",          pointwise, 1,         floating}},
    {OpKind::erf,           {"erf",           pointwise, 1,         floating}},
    {OpKind::sigmoid,       {"sigmoid",       pointwise, 1,         floating}},
    {OpKind::bit_not,       {"not",           pointwise, 1,         bits}},
    {OpKind::add,           {"add",           pointwise, 2,         number}},
    {OpKind::sub,           {"sub",           pointwise, 2,         number}},
    {OpKind::mul,           {"mul",           pointwise, 2,         number}},
    {OpKind::div,           {"div",           pointwise, 2,         number}},
    {OpKind::rem,           {"rem",           pointwise, 2,         number}},
    {OpKind::pow,           {"pow",           pointwise, 2,         floating}},
    {OpKind::atan2,         {"atan2",         pointwise, 2,         floating}},
    {OpKind::maximum,       {"maximum",       pointwise, 2,         computable}},
    {OpKind::minimum,       {"minimum",       pointwise, 2,         computable}},
    {OpKind::bit_and,       {"and",           pointwise, 2,         bits}},
    {OpKind::bit_or,        {"or",            pointwise, 2,         bits}},
    {OpKind::bit_xor,       {"xor",           pointwise, 2,         bits}},
    {OpKind::eq,            {"eq",            pointwise, 2,         computable}},
    {OpKind::ne,            {"ne",            pointwise, 2,         computable}},
    {OpKind::lt,            {"lt",            pointwise, 2,         computable}},
    {OpKind::le,            {"le",            pointwise, 2,         computable}},
    {OpKind::select,        {"select",        pointwise, 3,         anything}},
    {OpKind::reduce_sum,    {"reduce_sum",    reduction, 1,         number}},
    {OpKind::reduce_max,    {"reduce_max",    reduction, 1,         computable}},
    {OpKind::reduce_min,    {"reduce_min",    reduction, 1,         computable}},
    {OpKind::cumsum,        {"cumsum",        other,     1,         number}},
    {OpKind::sort,          {"sort",          other,     1,         computable}},
    {OpKind::contract,      {"contract",      other,     2,         anything}},
    {OpKind::reshape,       {"reshape",       view,      1,         anything}},
    {OpKind::broadcast,     {"broadcast",     view,      1,         anything}},
    {OpKind::transpose,     {"transpose",     view,      1,         anything}},
    {OpKind::slice,         {"slice",         view,      1,         anything}},
    {OpKind::concat,        {"concat",        other,     kVariadic, anything}},
    {OpKind::stack,         {"stack",         other,     kVariadic, anything}},
    {OpKind::gather,        {"gather",        other,     2,         anything}},
    {OpKind::scatter_add,   {"scatter_add",   other,     3,         number}},
    {OpKind::stop_gradient, {"stop_gradient", other,     1,         anything}},
    {OpKind::redirect_gradient, {"redirect_gradient", other, 2,     anything}},
    {OpKind::mark_sharding, {"mark_sharding", other,     1,         anything}},
    {OpKind::optimization_barrier, {"optimization_barrier", other, kVariadic, anything}},
    {OpKind::store,         {"store",         other,     2,         anything}},
    {OpKind::check,         {"check",         other,     1,         anything}},
    {OpKind::print,         {"print",         other,     1,         anything}},
    {OpKind::rank,          {"rank",          other,     0,         anything}},
    {OpKind::all_gather,    {"all_gather",    other,     1,         anything}},
    {OpKind::reduce_scatter, {"reduce_scatter", other,   1,         number}},
    {OpKind::exchange,      {"exchange",      other,     1,         anything}},
    {OpKind::wait,          {"wait",          other,     2,         anything}},
    {OpKind::call,          {"call",          other,     kVariadic, anything}},
    {OpKind::checkpoint,    {"checkpoint",    other,     kVariadic, anything}},
    {OpKind::scan,          {"scan",          other,     kVariadic, anything}},
    {OpKind::parallel,      {"parallel",      other,     kVariadic, anything}},
    {OpKind::composite,     {"composite",     other,     kVariadic, anything}},
    {OpKind::fusion,        {"fusion",        other,     kVariadic, anything}},
}};
// clang-format on

constexpr bool in_enum_order() {
  for (std::size_t i = 0; i < kOps.size(); ++i) {
    if (static_cast<std::size_t>(kOps[i].kind) != i) return false;
  }
  return true;
}
static_assert(in_enum_order());

}  // namespace

const OpInfo& info(OpKind kind) { return kOps[static_cast<std::size_t>(kind)].info; }

std::optional<OpKind> parse_op_kind(std::string_view name) {
  for (const Row& row : kOps) {
    if (row.info.name == name) return row.kind;
  }
  return std::nullopt;
}

}  // namespace gradatim::ir
