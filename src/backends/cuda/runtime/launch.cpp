#include "backends/cuda/runtime/launch.h"

#include <limits>

#include "base/error.h"

namespace gradatim::cuda {
namespace {

class KernelLaunch final : public Launch {
 public:
  KernelLaunch(int function, const Grid& grid, std::vector<Address> arguments, std::string name)
      : function_(function),
        grid_(grid),
        arguments_(std::move(arguments)),
        doing_("launching " + std::move(name)) {
    if (grid.blocks > std::numeric_limits<std::int32_t>::max())
      fail("an op needs {} blocks, more than a GPU can launch; use smaller tensors", grid.blocks);
  }

  void enqueue(const Frame& frame) const override {
    std::vector<CUdeviceptr> values{frame.status};
    for (const Address& argument : arguments_) values.push_back(frame.at(argument));
    std::vector<void*> pointers;
    for (CUdeviceptr& value : values) pointers.push_back(&value);
    succeed(driver().cuLaunchKernel(frame.functions[function_], grid_.blocks, grid_.batch, 1,
                                    grid_.threads, 1, 1, 0, frame.stream, pointers.data(), nullptr),
            doing_);
  }

 private:
  int function_;
  Grid grid_;
  std::vector<Address> arguments_;
  std::string doing_;
};

class PrintLaunch final : public Launch {
 public:
  PrintLaunch(Address value, std::int64_t bytes, std::int64_t offset)
      : value_(value), bytes_(bytes), offset_(offset) {}

  void enqueue(const Frame& frame) const override {
    succeed(
        driver().cuMemcpyDtoDAsync(frame.status + offset_, frame.at(value_), bytes_, frame.stream),
        "copying a value to print");
  }

 private:
  Address value_;
  std::int64_t bytes_;
  std::int64_t offset_;
};

class RepeatLaunch final : public Launch {
 public:
  RepeatLaunch(Launches body, std::vector<Locate> buffers, std::int64_t rounds, bool reverse)
      : body_(std::move(body)), buffers_(std::move(buffers)), rounds_(rounds), reverse_(reverse) {}

  void enqueue(const Frame& outer) const override {
    std::vector<CUdeviceptr> addresses(buffers_.size());
    Frame frame = outer;
    frame.buffers = addresses;
    for (std::int64_t done = 0; done < rounds_; ++done) {
      const std::int64_t round = reverse_ ? rounds_ - 1 - done : done;
      for (std::size_t i = 0; i < addresses.size(); ++i) addresses[i] = buffers_[i](outer, round);
      for (const std::unique_ptr<Launch>& launch : body_) launch->enqueue(frame);
    }
  }

  std::int64_t nodes() const override { return rounds_ * count_nodes(body_); }

 private:
  Launches body_;
  std::vector<Locate> buffers_;
  std::int64_t rounds_;
  bool reverse_;
};

}  // namespace

std::unique_ptr<Launch> make_kernel_launch(int function, const Grid& grid,
                                           std::vector<Address> arguments, std::string name) {
  return std::make_unique<KernelLaunch>(function, grid, std::move(arguments), std::move(name));
}

std::unique_ptr<Launch> make_print_launch(Address value, std::int64_t bytes, std::int64_t offset) {
  return std::make_unique<PrintLaunch>(value, bytes, offset);
}

std::unique_ptr<Launch> make_repeat_launch(Launches body, std::vector<Locate> buffers,
                                           std::int64_t rounds, bool reverse) {
  return std::make_unique<RepeatLaunch>(std::move(body), std::move(buffers), rounds, reverse);
}

std::int64_t count_nodes(const Launches& launches) {
  std::int64_t nodes = 0;
  for (const std::unique_ptr<Launch>& launch : launches) nodes += launch->nodes();
  return nodes;
}

}  // namespace gradatim::cuda
