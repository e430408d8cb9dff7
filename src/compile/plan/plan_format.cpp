// A struct is written as its members in order, whatever they are, so a command that gains one needs
// no change here. A member of a type that has no case below does not compile.
#include "compile/plan/plan_format.h"

#include <bit>
#include <map>
#include <ranges>
#include <unordered_map>

#include "base/members.h"
#include "base/os.h"

namespace gradatim::detail {
namespace {

using lowering::Kernel;

template <class T, template <class...> class Template>
constexpr bool kIsA = false;
template <template <class...> class Template, class... Arguments>
constexpr bool kIsA<Template<Arguments...>, Template> = true;

template <class T>
constexpr bool kIsOptional = kIsA<T, std::optional> || kIsA<T, Boxed>;

class PlanWriter {
 public:
  template <class T>
  void write(const T& x) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      write_integer(static_cast<std::int64_t>(x));
    } else if constexpr (std::is_floating_point_v<T>) {
      write_integer(std::bit_cast<std::int64_t>(static_cast<double>(x)));
    } else if constexpr (kIsOptional<T> || kIsA<T, std::shared_ptr>) {
      write(static_cast<bool>(x));
      if (x) write(*x);
    } else if constexpr (kIsA<T, std::variant>) {
      write(x.index());
      std::visit([&](const auto& held) { write(held); }, x);
    } else if constexpr (kIsA<T, std::pair>) {
      write(x.first);
      write(x.second);
    } else if constexpr (std::ranges::range<T>) {
      write(x.size());
      for (const auto& element : x) write(element);
    } else {
      std::apply([&](const auto&... members) { (write(members), ...); }, members_of(x));
    }
  }

  void write(const std::string& text) {
    write(text.size());
    size_ += text.copy(make_room(text.size()), text.size());
  }

  // These two are written once, and from then on as their numbers.
  void write(std::string_view text) {
    if (write_number(texts_, text)) write(std::string(text));
  }
  void write(const Kernel& kernel) {
    if (!write_number(kernels_, kernel.hash())) return;
    write(kernel.nodes());
    write(kernel.stores());
  }

  std::string finish() && {
    bytes_.resize(size_);
    return std::move(bytes_);
  }

 private:
  // Seven bits to a byte, with the sign in the lowest.
  void write_integer(std::int64_t x) {
    std::uint64_t bits = static_cast<std::uint64_t>(x) << 1 ^ static_cast<std::uint64_t>(x >> 63);
    char* next = make_room(10);
    for (; bits >= 0x80; bits >>= 7) *next++ = static_cast<char>(bits | 0x80);
    *next++ = static_cast<char>(bits);
    size_ = next - bytes_.data();
  }

  char* make_room(std::size_t count) {
    if (size_ + count > bytes_.size()) bytes_.resize(2 * size_ + count);
    return bytes_.data() + size_;
  }

  // True if the number is new.
  bool write_number(auto& numbers, const auto& key) {
    const auto [entry, is_new] = numbers.try_emplace(key, numbers.size());
    write(entry->second);
    return is_new;
  }

  // The first `size_` are written.
  std::string bytes_;
  std::size_t size_ = 0;
  std::unordered_map<std::string_view, std::size_t> texts_;
  std::map<Hash, std::size_t> kernels_;
};

struct MalformedPlan {};

class PlanReader {
 public:
  explicit PlanReader(std::string_view bytes) : rest_(bytes) {}

  bool is_at_end() const { return rest_.empty(); }

  template <class T>
  T read() {
    T x{};
    read(x);
    return x;
  }

 private:
  // Each overwrites a value that was just constructed.
  template <class T>
  void read(T& x) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      x = static_cast<T>(read_integer());
    } else if constexpr (std::is_floating_point_v<T>) {
      x = static_cast<T>(std::bit_cast<double>(read_integer()));
    } else if constexpr (kIsOptional<T>) {
      x = read<bool>() ? T(read<typename T::value_type>()) : T();
    } else if constexpr (kIsA<T, std::shared_ptr>) {
      using Held = std::remove_const_t<typename T::element_type>;
      x = read<bool>() ? std::make_shared<Held>(read<Held>()) : nullptr;
    } else if constexpr (kIsA<T, std::variant>) {
      read_alternative(x, read<std::size_t>());
    } else if constexpr (kIsA<T, std::pair>) {
      read(x.first);
      read(x.second);
    } else if constexpr (kIsA<T, std::map>) {
      const auto entries =
          read<std::vector<std::pair<typename T::key_type, typename T::mapped_type>>>();
      x = T(entries.begin(), entries.end());
    } else if constexpr (std::ranges::range<T>) {
      const std::size_t size = read_size();
      if constexpr (std::is_same_v<T, std::vector<lowering::Command>>)
        os::reserve_in_huge_pages(x, size);
      if constexpr (requires { x.resize(size); }) x.resize(size);
      for (auto& element : x) read(element);
    } else {
      std::apply([&](auto&... members) { (read(members), ...); }, members_of(x));
    }
  }

  void read(std::vector<bool>& flags) {
    flags.resize(read_size());
    for (auto&& flag : flags) flag = read<bool>();
  }

  void read(std::string& text) {
    const std::size_t size = read_size();
    text = rest_.substr(0, size);
    rest_.remove_prefix(size);
  }

  void read(std::string_view& text) {
    text = read_numbered(texts_, [this] { return ir::intern(read<std::string>()); });
  }

  void read(Kernel& kernel) {
    kernel = read_numbered(kernels_, [this] { return read_new_kernel(); });
  }

  Kernel read_new_kernel() {
    Kernel kernel;
    for (Kernel::Node& node : read<std::vector<Kernel::Node>>()) {
      for (const Kernel::NodeId operand : node.operands)
        require(operand >= 0 && operand < std::ssize(kernel.nodes()));
      require(static_cast<int>(node.kind) < ir::kOpKindCount);
      kernel.add(std::move(node));
    }
    for (const auto& [node, tensor, sums_rows] : read<std::vector<Kernel::Store>>()) {
      kernel.store(node, tensor);
      if (sums_rows) kernel.sum_rows_of(kernel.stores().size() - 1);
    }
    return kernel;
  }

  template <class Variant, std::size_t Index = 0>
  void read_alternative(Variant& x, std::size_t index) {
    if (index == Index) {
      read(x.template emplace<Index>());
    } else if constexpr (Index + 1 < std::variant_size_v<Variant>) {
      read_alternative<Variant, Index + 1>(x, index);
    } else {
      throw MalformedPlan();
    }
  }

  template <class T>
  T read_numbered(std::vector<T>& known, const auto& read_new) {
    const auto number = read<std::size_t>();
    require(number <= known.size());
    if (number == known.size()) known.push_back(read_new());
    return known[number];
  }

  // Every element takes at least a byte.
  std::size_t read_size() {
    const auto size = read<std::size_t>();
    require(size <= rest_.size());
    return size;
  }

  std::int64_t read_integer() {
    std::uint64_t bits = 0;
    for (int shift = 0;; shift += 7) {
      require(!rest_.empty() && shift < 64);
      const auto byte = static_cast<std::uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      bits |= static_cast<std::uint64_t>(byte & 0x7f) << shift;
      if (byte < 0x80) return static_cast<std::int64_t>(bits >> 1 ^ -(bits & 1));
    }
  }

  static void require(bool condition) {
    if (!condition) throw MalformedPlan();
  }

  std::string_view rest_;
  std::vector<std::string_view> texts_;
  std::vector<Kernel> kernels_;
};

}  // namespace

std::string encode(const FinishedPlan& plan) {
  PlanWriter writer;
  writer.write(plan);
  return std::move(writer).finish();
}

std::optional<FinishedPlan> decode_plan(std::string_view bytes) {
  try {
    PlanReader reader(bytes);
    auto plan = reader.read<FinishedPlan>();
    return reader.is_at_end() ? std::optional(std::move(plan)) : std::nullopt;
  } catch (const MalformedPlan&) {
    return std::nullopt;
  }
}

}  // namespace gradatim::detail
