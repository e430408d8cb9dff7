#include <fmt/format.h>

#include <unordered_map>

#include "base/dtype.h"
#include "base/error.h"
#include "ir/literal.h"
#include "ir/scan.h"
#include "ir/scanner.h"
#include "ir/text.h"
#include "ir/verify.h"

namespace gradatim::ir {
namespace {

// The parser recurses into bodies, so a limit keeps a damaged file from overflowing the stack.
constexpr int kMaxDepth = 64;
// Attributes are kept in a plain list, so reading them takes quadratic time.
constexpr std::size_t kMaxAttributes = 64;

// A graph or a body that is being read. It sees only its own names.
struct Region {
  explicit Region(int depth) : depth(depth), verifier(/*in_body=*/depth > 0) {}

  int depth;
  OpVerifier verifier;
  Graph graph;
  std::unordered_map<std::string_view, Value> names;
};

// "%name" or "%name: type".
struct Definition {
  std::size_t place;
  std::string_view name;
  std::optional<Type> type;
};

class Parser {
 public:
  explicit Parser(std::string_view text) : in_(text) {}

  Graph graph() {
    Region region(0);
    skip_separators();
    if (!in_.accept_word("graph")) in_.fail_expecting("'graph'");
    list('(', ')', [&] {
      const Definition input = definition();
      if (!input.type) in_.fail_expecting("':' and the input's type");
      define(region, input, region.graph.add_input(*input.type));
    });
    block(region, "return");
    skip_separators();
    if (!in_.at_end()) in_.fail_expecting("the end of the text");
    return std::move(region.graph);
  }

 private:
  void list(char open, char close, auto item) {
    in_.expect(open);
    if (in_.accept(close)) return;
    do {
      item();
    } while (in_.accept(','));
    in_.expect(close);
  }

  // Runs `action`, and gives any Error that it throws a place.
  void at(std::size_t place, auto action) {
    try {
      action();
    } catch (const Error& error) {
      in_.fail_at(place, error.what());
    }
  }

  // The next word, as `read` understands it.
  template <class Read>
  auto word_as(std::string_view what, Read read) {
    const std::size_t place = in_.place();
    const std::string_view word = in_.word(what);
    auto value = read(word);
    if (!value) in_.fail_at(place, fmt::format("expected {}, but found {}", what, quote(word)));
    return *std::move(value);
  }

  void skip_separators() {
    while (in_.accept('\n') || in_.accept(';')) {
    }
  }

  template <class T>
  T integer() {
    return word_as("an integer", [](std::string_view word) -> std::optional<T> {
      const std::optional<Attribute> number = read_number(word);
      const auto* value = number ? std::get_if<std::int64_t>(&*number) : nullptr;
      if (value == nullptr || !std::in_range<T>(*value)) return std::nullopt;
      return static_cast<T>(*value);
    });
  }

  Integers integers() {
    Integers values;
    list('[', ']', [&] { values.push_back(integer<std::int64_t>()); });
    return values;
  }

  Type type() {
    const std::size_t place = in_.place();
    Type type{word_as("a dtype", parse_dtype), integers()};
    at(place, [&] { check_shape(type.shape); });
    return type;
  }

  Attribute attribute() {
    if (in_.at('[')) return integers();
    if (in_.at('"')) return in_.string();
    return word_as("a number, list, dtype or string", [](std::string_view word) {
      const std::optional<DType> dtype = parse_dtype(word);
      return dtype ? std::optional<Attribute>(*dtype) : read_number(word);
    });
  }

  Attributes attributes() {
    Attributes attributes;
    list('[', ']', [&] {
      const std::size_t place = in_.place();
      const std::string name = in_.at('"') ? in_.string() : std::string(in_.word("an attribute"));
      if (attributes.find(name) != nullptr) {
        in_.fail_at(place, fmt::format("attribute {} is given twice", quote(name)));
      }
      if (attributes.entries().size() == kMaxAttributes) {
        in_.fail_at(place, fmt::format("an op may have at most {} attributes", kMaxAttributes));
      }
      in_.expect('=');
      attributes.set(name, attribute());
    });
    return attributes;
  }

  Origin origin() {
    Origin origin;
    in_.expect('(');
    origin.scope = intern(in_.string());
    in_.expect(',');
    origin.phase = word_as("a phase", parse_phase);
    in_.expect(',');
    origin.file = intern(in_.string());
    in_.expect(',');
    origin.line = integer<int>();
    in_.expect(')');
    return origin;
  }

  std::string_view name() {
    in_.expect('%');
    return in_.word("a name");
  }

  Definition definition() {
    Definition definition{.place = in_.place(), .name = name()};
    if (in_.accept(':')) definition.type = type();
    return definition;
  }

  void define(Region& region, const Definition& definition, Value value) {
    const auto& [place, name, declared] = definition;
    const Type& type = region.graph.type(value);
    if (declared && *declared != type) {
      in_.fail_at(place,
                  fmt::format("%{} is {}, not {}", name, to_string(type), to_string(*declared)));
    }
    if (!region.names.emplace(name, value).second) {
      in_.fail_at(place, fmt::format("%{} is defined twice", name));
    }
  }

  Value use(const Region& region) {
    const std::size_t place = in_.place();
    const std::string_view used = name();
    const auto found = region.names.find(used);
    if (found != region.names.end()) return found->second;
    const char* remedy = region.depth > 0 ? " in this body; bind it as an operand" : "";
    in_.fail_at(place, fmt::format("%{} is not defined{}", used, remedy));
  }

  std::vector<Value> uses(const Region& region) {
    std::vector<Value> values;
    if (!in_.at('%')) return values;
    do {
      values.push_back(use(region));
    } while (in_.accept(','));
    return values;
  }

  void body(const Region& outer, Op& op) {
    if (outer.depth == kMaxDepth) {
      in_.fail_at(in_.place(), fmt::format("bodies may nest at most {} deep", kMaxDepth));
    }
    Region inner(outer.depth + 1);
    if (op.kind == OpKind::scan) {
      const auto group = [&](std::string_view name, bool are_xs) {
        return in_.accept_word(name) ? bindings(outer, inner, op, are_xs) : 0;
      };
      op.attributes.set("carries", group("carry", false));
      op.attributes.set("xs", group("xs", true));
      group("consts", false);
      if (op.attributes.find("reverse") == nullptr) op.attributes.set("reverse", std::int64_t{0});
    } else {
      bindings(outer, inner, op, false);
    }
    block(inner, "yield");
    op.body = make_body(std::move(inner.graph));
  }

  // "(%input = %operand, ...)". Returns how many there were.
  std::int64_t bindings(const Region& outer, Region& inner, Op& op, bool are_xs) {
    const std::size_t first = op.operands.size();
    list('(', ')', [&] {
      const Definition input = definition();
      in_.expect('=');
      Type type = outer.graph.type(op.operands.emplace_back(use(outer)));
      if (are_xs) at(input.place, [&] { type = unstacked(type); });
      // A parallel op's input declares its type if that is a share of the operand's.
      if (op.kind == OpKind::parallel) type = input.type.value_or(type);
      define(inner, input, inner.graph.add_input(type));
    });
    return static_cast<std::int64_t>(op.operands.size() - first);
  }

  void statement(Region& region, std::string_view terminator) {
    std::vector<Definition> results;
    if (in_.at('%')) {
      do {
        results.push_back(definition());
      } while (in_.accept(','));
      in_.expect('=');
    }
    const bool no_grad = !results.empty() && in_.accept_word("no_grad");
    const std::size_t place = in_.place();
    const std::string what = results.empty() ? fmt::format("an op or '{}'", terminator) : "an op";
    Op op{.kind = word_as(what, parse_op_kind), .no_grad = no_grad};
    if (in_.at('[')) op.attributes = attributes();
    if (in_.at('(') || op.kind == OpKind::scan) {
      body(region, op);
    } else {
      op.operands = uses(region);
    }
    if (in_.accept('@')) op.origin = origin();
    if (!in_.at('\n') && !in_.at(';')) in_.fail_expecting("the end of the op");

    at(place, [&] { region.verifier.check(region.graph, region.graph.add(std::move(op))); });
    const Op& added = region.graph.ops().back();
    if (added.results.size() != results.size()) {
      in_.fail_at(place, fmt::format("this {} needs {} names for its results, not {}",
                                     info(added.kind).name, added.results.size(), results.size()));
    }
    for (std::size_t i = 0; i < results.size(); ++i) define(region, results[i], added.results[i]);
  }

  void block(Region& region, std::string_view terminator) {
    in_.expect('{');
    for (skip_separators(); !in_.accept_word(terminator); skip_separators()) {
      statement(region, terminator);
    }
    region.graph.set_outputs(uses(region));
    skip_separators();
    in_.expect('}');
  }

  Scanner in_;
};

}  // namespace

Graph parse(std::string_view text) { return Parser(text).graph(); }

}  // namespace gradatim::ir
