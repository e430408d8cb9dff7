#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <span>

#include "ir/literal.h"
#include "ir/text.h"

namespace gradatim::ir {
namespace {

// The number that each value of a graph is printed under.
using Numbers = std::vector<int>;

struct Spell {
  std::string operator()(std::int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return spell_real(value); }
  std::string operator()(const Integers& values) const { return gradatim::to_string(values); }
  std::string operator()(DType dtype) const { return std::string(gradatim::to_string(dtype)); }
  std::string operator()(const std::string& text) const { return quote(text); }
};

// The spellings of `items`, with commas between them.
std::string list(const auto& items, auto spell) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + spell(item);
  return text;
}

std::string uses(const std::vector<Value>& values, const Numbers& numbers) {
  if (values.empty()) return "";
  return " " + list(values, [&](Value value) { return fmt::format("%{}", numbers.at(value)); });
}

std::string definitions(const Graph& graph, const std::vector<Value>& values,
                        const Numbers& numbers) {
  return list(values, [&](Value value) {
    return fmt::format("%{}: {}", numbers[value], to_string(graph.type(value)));
  });
}

std::string spell_attribute(const Attributes::Entry& entry) {
  const auto& [name, value] = entry;
  const bool plain = !name.empty() && std::ranges::all_of(name, is_word_character);
  return (plain ? name : quote(name)) + "=" + std::visit(Spell{}, value);
}

// All that comes before the operands.
std::string head(const Graph& graph, const Op& op, const Numbers& numbers) {
  if (op.results.empty()) return print_head(op);
  return definitions(graph, op.results, numbers) + (op.no_grad ? " = no_grad " : " = ") +
         print_head(op);
}

std::string spell_origin(const Origin& origin) {
  if (origin == Origin{}) return "";
  return fmt::format(" @({}, {}, {}, {})", quote(origin.scope), to_string(origin.phase),
                     quote(origin.file), origin.line);
}

class Printer {
 public:
  explicit Printer(const PrintOptions& options) : options_(options) {}

  std::string print(const Graph& graph) && {
    Numbers numbers(graph.value_count());
    number(graph.inputs(), numbers);
    text_ = "graph(" + definitions(graph, graph.inputs(), numbers) + ")";
    block(graph, numbers, "return", "");
    return std::move(text_) + "\n";
  }

 private:
  void number(const std::vector<Value>& values, Numbers& numbers) {
    for (const Value value : values) numbers[value] = next_++;
  }

  void block(const Graph& graph, Numbers& numbers, std::string_view terminator,
             const std::string& outer_indent) {
    const std::string indent = outer_indent + "  ";
    text_ += " {\n";
    for (const Op& op : graph.ops()) {
      number(op.results, numbers);
      text_ += indent + head(graph, op, numbers);
      if (op.body) {
        body(op, numbers, indent);
      } else {
        text_ += uses(op.operands, numbers);
      }
      if (options_.origins) text_ += spell_origin(op.origin);
      text_ += '\n';
    }
    text_ += fmt::format("{}{}{}\n{}}}", indent, terminator, uses(graph.outputs(), numbers),
                         outer_indent);
  }

  void body(const Op& op, const Numbers& outer, const std::string& indent) {
    const Graph& graph = op.body->graph;
    Numbers inner(graph.value_count());
    number(graph.inputs(), inner);
    std::vector<std::string> bindings;
    bindings.reserve(op.operands.size());
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      const Value input = graph.inputs()[i];
      const std::string share =
          op.kind == OpKind::parallel ? ": " + to_string(graph.type(input)) : "";
      bindings.push_back(fmt::format("%{}{} = %{}", inner[input], share, outer[op.operands[i]]));
    }
    if (op.kind == OpKind::scan) {
      const std::span all(bindings);
      const std::int64_t carries = op.attributes.integer("carries");
      const std::int64_t xs = op.attributes.integer("xs");
      group("carry", all.first(carries));
      group("xs", all.subspan(carries, xs));
      group("consts", all.subspan(carries + xs));
    } else {
      text_ += fmt::format("({})", fmt::join(bindings, ", "));
    }
    block(graph, inner, "yield", indent);
  }

  void group(std::string_view name, std::span<const std::string> bindings) {
    if (!bindings.empty()) text_ += fmt::format(" {}({})", name, fmt::join(bindings, ", "));
  }

  PrintOptions options_;
  std::string text_;
  int next_ = 0;
};

}  // namespace

std::string print_head(const Op& op) {
  std::string name(info(op.kind).name);
  std::vector<Attributes::Entry> entries = op.attributes.entries();
  // A scan's groups of operands show their own sizes.
  std::erase_if(entries, [&](const Attributes::Entry& entry) {
    return op.kind == OpKind::scan && (entry.first == "carries" || entry.first == "xs");
  });
  return entries.empty() ? name : name + "[" + list(entries, spell_attribute) + "]";
}

std::string print(const Graph& graph, const PrintOptions& options) {
  return Printer(options).print(graph);
}

std::string print(const Graph& graph, const Op& op) {
  Numbers numbers(graph.value_count());
  std::iota(numbers.begin(), numbers.end(), 0);
  return head(graph, op, numbers) + uses(op.operands, numbers) + spell_origin(op.origin);
}

}  // namespace gradatim::ir
