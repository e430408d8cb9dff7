#include <algorithm>
#include <utility>

#include "backends/cpu/runtime/convolution_tasks.h"
#include "backends/cpu/runtime/dnnl.h"
#include "base/shape.h"
#include "base/storage.h"

namespace gradatim::cpu {
namespace {

using Desc = dnnl::memory::desc;
using Result = ConvolutionCall::Result;

constexpr auto kF32 = dnnl::memory::data_type::f32;

// A tensor as the program holds it.
struct Dense {
  Address address;
  Desc desc;

  Dense(Address start, const Shape& shape)
      : address(start), desc(shape, kF32, contiguous_strides(shape)) {}

  // Leaves the layout to oneDNN.
  Desc any() const { return {desc.get_dims(), kF32, dnnl::memory::format_tag::any}; }
};

// One run of a primitive. A tensor that it wants in another layout goes through the scratch.
class Primitive {
 public:
  explicit Primitive(const dnnl::primitive_desc& plan)
      : plan_(plan), primitive_(plan), scratch_bytes_(size_of(plan.scratchpad_desc())) {}

  Primitive& reads(int id, const Dense& tensor) { return add(id, tensor, /*is_result=*/false); }
  Primitive& writes(int id, const Dense& tensor) { return add(id, tensor, /*is_result=*/true); }
  std::int64_t scratch_bytes() const { return scratch_bytes_; }

  void run(const Frame& frame) const {
    dnnl::stream stream(engine());
    std::unordered_map<int, dnnl::memory> memories = {
        {DNNL_ARG_SCRATCHPAD, {plan_.scratchpad_desc(), engine(), frame.scratch}}};
    const auto dense = [&](const Argument& a) {
      return dnnl::memory(a.tensor.desc, engine(), frame.at(a.tensor.address));
    };
    for (const Argument& a : arguments_) {
      dnnl::memory own = dense(a);
      memories[a.id] = a.reorder ? dnnl::memory(a.wanted, engine(), frame.scratch + a.offset) : own;
      if (a.reorder && !a.is_result) a.reorder.execute(stream, own, memories[a.id]);
    }
    primitive_.execute(stream, memories);
    for (const Argument& a : arguments_) {
      if (!a.reorder || !a.is_result) continue;
      dnnl::memory own = dense(a);
      a.reorder.execute(stream, memories[a.id], own);
    }
    stream.wait();
  }

 private:
  struct Argument {
    int id;
    Dense tensor;
    bool is_result;
    Desc wanted;
    dnnl::reorder reorder;
    std::int64_t offset = 0;
  };

  static std::int64_t size_of(const Desc& desc) {
    return round_up(static_cast<std::int64_t>(desc.get_size()), kAlignment);
  }

  Primitive& add(int id, const Dense& tensor, bool is_result) {
    Argument& a = arguments_.emplace_back(
        Argument{id, tensor, is_result, plan_.query_md(dnnl::query::exec_arg_md, id)});
    if (a.wanted == tensor.desc) return *this;
    const Desc& from = is_result ? a.wanted : tensor.desc;
    const Desc& to = is_result ? tensor.desc : a.wanted;
    a.reorder = dnnl::reorder(dnnl::reorder::primitive_desc(engine(), from, engine(), to));
    a.offset = std::exchange(scratch_bytes_, scratch_bytes_ + size_of(a.wanted));
    return *this;
  }

  dnnl::primitive_desc plan_;
  dnnl::primitive primitive_;
  std::vector<Argument> arguments_;
  std::int64_t scratch_bytes_;
};

// One part's share of the images at `start`.
Dense images(const ConvolutionCall& call, int part, Address start, Shape shape) {
  const Range batch = share(shape[0], call.parts, part);
  start.offset += batch.begin * (numel(shape) / shape[0]) * std::int64_t{sizeof(float)};
  shape[0] = batch.size();
  return {start, shape};
}

// oneDNN counts the gaps between a window's elements.
Shape gaps(const ConvolutionCall& call) { return {call.dilation[0] - 1, call.dilation[1] - 1}; }

Primitive convolution(const ConvolutionCall& call, int part) {
  Shape shape = {call.output_shape[1] / call.groups, call.input_shape[1] / call.groups,
                 call.window[0], call.window[1]};
  if (call.groups > 1) shape.insert(shape.begin(), call.groups);
  const Dense x = images(call, part, call.input, call.input_shape);
  const Dense y = images(call, part, call.output, call.output_shape);
  const Dense w(call.weight, shape);

  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  const dnnl::convolution_forward::primitive_desc forward(
      engine(), dnnl::prop_kind::forward_training, kDirect, x.any(), w.any(), y.any(), call.stride,
      gaps(call), call.padding, call.padding, strict_attributes());
  if (call.result == Result::output) {
    return Primitive(forward)
        .reads(DNNL_ARG_SRC, x)
        .reads(DNNL_ARG_WEIGHTS, w)
        .writes(DNNL_ARG_DST, images(call, part, call.destination, call.output_shape));
  }
  if (call.result == Result::d_input) {
    return Primitive(dnnl::convolution_backward_data::primitive_desc(
                         engine(), kDirect, x.any(), w.any(), y.any(), call.stride, gaps(call),
                         call.padding, call.padding, forward, strict_attributes()))
        .reads(DNNL_ARG_DIFF_DST, y)
        .reads(DNNL_ARG_WEIGHTS, w)
        .writes(DNNL_ARG_DIFF_SRC, images(call, part, call.destination, call.input_shape));
  }
  Address term = call.destination;
  term.offset += part * numel(shape) * std::int64_t{sizeof(float)};
  return Primitive(dnnl::convolution_backward_weights::primitive_desc(
                       engine(), kDirect, x.any(), w.any(), y.any(), call.stride, gaps(call),
                       call.padding, call.padding, forward, strict_attributes()))
      .reads(DNNL_ARG_DIFF_DST, y)
      .reads(DNNL_ARG_SRC, x)
      .writes(DNNL_ARG_DIFF_WEIGHTS, {term, shape});
}

Primitive average(const ConvolutionCall& call, int part) {
  const bool is_forward = call.result == Result::output;
  const Dense x = images(call, part, is_forward ? call.input : call.destination, call.input_shape);
  const Dense y =
      images(call, part, is_forward ? call.destination : call.output, call.output_shape);
  constexpr auto kAverage = dnnl::algorithm::pooling_avg_include_padding;
  const dnnl::pooling_forward::primitive_desc forward(
      engine(), dnnl::prop_kind::forward_training, kAverage, x.desc, y.desc, call.stride,
      call.window, gaps(call), call.padding, call.padding, strict_attributes());
  if (is_forward) return Primitive(forward).reads(DNNL_ARG_SRC, x).writes(DNNL_ARG_DST, y);
  return Primitive(dnnl::pooling_backward::primitive_desc(
                       engine(), kAverage, x.desc, y.desc, call.stride, call.window, gaps(call),
                       call.padding, call.padding, forward, strict_attributes()))
      .reads(DNNL_ARG_DIFF_DST, y)
      .writes(DNNL_ARG_DIFF_SRC, x);
}

class DnnlConvolutionTask final : public Task {
 public:
  DnnlConvolutionTask(const ConvolutionCall& call, Primitive (*plan)(const ConvolutionCall&, int)) {
    const OneThread one_thread;
    for (int part = 0; part < call.parts; ++part) {
      scratch_bytes_ =
          std::max(scratch_bytes_, parts_.emplace_back(plan(call, part)).scratch_bytes());
    }
  }

  int parts() const override { return static_cast<int>(parts_.size()); }
  std::int64_t scratch_bytes() const override { return scratch_bytes_; }
  void run(const Frame& frame, int part) const override { parts_[part].run(frame); }

 private:
  std::vector<Primitive> parts_;
  std::int64_t scratch_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Task> make_convolution_task(const ConvolutionCall& call) {
  return std::make_unique<DnnlConvolutionTask>(call, convolution);
}

std::unique_ptr<Task> make_avg_pool_task(const ConvolutionCall& call) {
  return std::make_unique<DnnlConvolutionTask>(call, average);
}

}  // namespace gradatim::cpu
