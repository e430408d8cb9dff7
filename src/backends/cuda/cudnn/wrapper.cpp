// Turns a Description into a graph of cuDNN's front end.
#include "backends/cuda/cudnn/wrapper.h"

#include <dlfcn.h>

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <cstdio>
#include <stdexcept>

namespace cudnn_frontend {
// The front end looks up cuDNN's functions in this library.
void* cudnn_dlhandle = nullptr;
}  // namespace cudnn_frontend

namespace gradatim::cuda::cudnn {

namespace fe = cudnn_frontend;

struct Plan {
  // Threads may not share a handle, so each plan has its own.
  std::unique_ptr<cudnnContext, cudnnStatus_t (*)(cudnnHandle_t)> handle{
      nullptr, fe::detail::destroy_handle};
  fe::graph::Graph graph;
  // The positions of the tensors that the graph uses.
  std::vector<int> tensors;
  std::int64_t workspace_bytes = 0;
};

namespace {

using TensorPtr = std::shared_ptr<fe::graph::Tensor_attributes>;

// Earlier versions refuse attention, or some of its masks.
constexpr std::size_t kOldestCudnn = 91002;
// The front end numbers its own tensors from 1, the scale among them, and reads those on the host.
// A device pointer under such a number crashes it.
constexpr std::int64_t kFirstId = 1000;

void check(fe::error_t status) {
  if (status.is_bad()) throw std::runtime_error(status.get_message());
}

void check(cudnnStatus_t status, const std::string& call) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw std::runtime_error(call + " failed: " + fe::detail::get_error_string(status));
}

// No exception may leave the library.
bool attempt(Message* message, const auto& work) {
  try {
    work();
    return true;
  } catch (const std::exception& error) {
    std::snprintf(message->text, sizeof(message->text), "%s", error.what());
    return false;
  }
}

template <std::size_t N>
std::vector<std::int64_t> list(const std::int64_t (&values)[N]) {
  return {values, values + N};
}

class GraphBuilder {
 public:
  GraphBuilder(const Description& description, Plan& plan)
      : description_(description), graph_(plan.graph), used_(plan.tensors) {
    graph_
        .set_io_data_type(description.dtype == DataType::f32    ? fe::DataType_t::FLOAT
                          : description.dtype == DataType::bf16 ? fe::DataType_t::BFLOAT16
                                                                : fe::DataType_t::HALF)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  void add_operation() {
    switch (description_.operation) {
      case Operation::attention_forward: return add_attention_forward();
      case Operation::attention_backward: return add_attention_backward();
      case Operation::convolution_forward:
        return output(kFeatures, graph_.conv_fprop(input(kImage), input(kFilters),
                                                   sliding(fe::graph::Conv_fprop_attributes())));
      case Operation::convolution_image_gradient:
        return output(kImage, graph_.conv_dgrad(input(kFeatures), input(kFilters),
                                                sliding(fe::graph::Conv_dgrad_attributes())));
      case Operation::convolution_filter_gradient:
        return output(kFilters, graph_.conv_wgrad(input(kFeatures), input(kImage),
                                                  sliding(fe::graph::Conv_wgrad_attributes())));
    }
  }

 private:
  void add_attention_forward() {
    const auto [result, log_sum_exp] =
        graph_.sdpa(input(kQuery), input(kKey), input(kValue),
                    masked(fe::graph::SDPA_attributes()).set_generate_stats(true));
    output(kOutput, result);
    output(kLogSumExp, log_sum_exp);
    log_sum_exp->set_data_type(fe::DataType_t::FLOAT);
  }

  void add_attention_backward() {
    const TensorPtr log_sum_exp = input(kLogSumExp);
    log_sum_exp->set_data_type(fe::DataType_t::FLOAT);
    const auto [query, key, value] = graph_.sdpa_backward(
        input(kQuery), input(kKey), input(kValue), input(kOutput), input(kOutputGradient),
        log_sum_exp,
        masked(fe::graph::SDPA_backward_attributes()).set_deterministic_algorithm(true));
    output(kQueryGradient, query);
    output(kKeyGradient, key);
    output(kValueGradient, value);
  }

  template <class Attributes>
  Attributes masked(Attributes attributes) const {
    attributes.set_attn_scale(description_.scale);
    // At equal lengths the two alignments agree, and more engines take the first.
    if (description_.tensors[kQuery].shape[2] == description_.tensors[kKey].shape[2]) {
      attributes.set_causal_mask(description_.causal);
    } else {
      attributes.set_causal_mask_bottom_right(description_.causal);
    }
    // Like our window, the bound counts the query's own position.
    if (description_.window > 0)
      attributes.set_diagonal_band_left_bound(static_cast<int>(description_.window));
    return attributes;
  }

  template <class Attributes>
  Attributes sliding(Attributes attributes) const {
    attributes.set_padding(list(description_.padding))
        .set_stride(list(description_.stride))
        .set_dilation(list(description_.dilation));
    return attributes;
  }

  TensorPtr input(int position) {
    TensorPtr tensor = graph_.tensor(fe::graph::Tensor_attributes().set_uid(kFirstId + position));
    describe(position, *tensor);
    return tensor;
  }

  void output(int position, const TensorPtr& tensor) {
    describe(position, tensor->set_uid(kFirstId + position).set_output(true));
  }

  void describe(int position, fe::graph::Tensor_attributes& tensor) {
    const Layout& layout = description_.tensors[position];
    tensor.set_dim(list(layout.shape)).set_stride(list(layout.strides));
    used_.push_back(position);
  }

  const Description& description_;
  fe::graph::Graph& graph_;
  std::vector<int>& used_;
};

// The steps of Graph::build, with engines struck off before one is chosen.
void choose_engine(const Description& description, Plan& plan) {
  fe::graph::Graph& graph = plan.graph;
  check(graph.validate());
  check(graph.build_operation_graph(plan.handle.get()));
  if (description.operation < Operation::convolution_forward) {
    check(graph.create_execution_plans({fe::HeurMode_t::A}));
  } else {
    // The fallback list has the plain engines, in case the rest are struck off.
    check(graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}));
    graph.deselect_numeric_notes({fe::NumericalNote_t::NONDETERMINISTIC,
                                  fe::NumericalNote_t::DOWN_CONVERT_INPUTS,
                                  fe::NumericalNote_t::REDUCED_PRECISION_REDUCTION});
    // Tensor cores round f32 to TF32.
    if (!description.allows_tf32) graph.deselect_numeric_notes({fe::NumericalNote_t::TENSOR_CORE});
  }
  graph.deselect_workspace_greater_than(description.workspace_limit);
  check(graph.check_support());
  check(graph.build_plans());

  // The limit above applies to the engine's share only, and the front end adds its own.
  check(graph.get_workspace_size(plan.workspace_bytes));
  if (plan.workspace_bytes > description.workspace_limit) {
    throw std::runtime_error("it needs a workspace of " + std::to_string(plan.workspace_bytes) +
                             " bytes, and the plan has " +
                             std::to_string(description.workspace_limit));
  }
}

std::string dotted(std::size_t version) {
  return std::to_string(version / 10000) + "." + std::to_string(version / 100 % 100) + "." +
         std::to_string(version % 100);
}

bool start(OpenLibrary open, Message* message) {
  return attempt(message, [&] {
    // The front end opens libcudart by name, and cuDNN opens libnvrtc. Once loaded, they are found
    // wherever they lie.
    open("libnvrtc.so.13");
    if (open("libcudart.so.13") == nullptr && open("libcudart.so.12") == nullptr)
      throw std::runtime_error("libcudart.so.13 was not found");
    fe::cudnn_dlhandle = open("libcudnn.so.9");
    if (fe::cudnn_dlhandle == nullptr) throw std::runtime_error("libcudnn.so.9 was not found");
    Dl_info library{.dli_fname = "libcudnn.so.9"};
    dladdr(dlsym(fe::cudnn_dlhandle, "cudnnGetVersion"), &library);
    const std::string path = library.dli_fname;
    if (const std::size_t version = fe::detail::get_backend_version(); version < kOldestCudnn) {
      throw std::runtime_error(path + " has version " + dotted(version) +
                               ", and the oldest that works is " + dotted(kOldestCudnn));
    }
    cudnnHandle_t handle = nullptr;
    check(fe::detail::create_handle(&handle), "starting " + path);
    fe::detail::destroy_handle(handle);
  });
}

Plan* create_plan(const Description* description, Message* message) {
  std::unique_ptr<Plan> plan;
  const bool is_built = attempt(message, [&] {
    plan = std::make_unique<Plan>();
    cudnnHandle_t handle = nullptr;
    check(fe::detail::create_handle(&handle), "cudnnCreate");
    plan->handle.reset(handle);
    GraphBuilder(*description, *plan).add_operation();
    choose_engine(*description, *plan);
  });
  return is_built ? plan.release() : nullptr;
}

bool run(Plan* plan, void* stream, const std::uint64_t* tensors, std::uint64_t workspace,
         Message* message) {
  return attempt(message, [&] {
    // NOLINTBEGIN(performance-no-int-to-ptr): cuDNN takes device addresses as pointers.
    std::unordered_map<std::int64_t, void*> pointers;
    for (const int position : plan->tensors)
      pointers[kFirstId + position] = reinterpret_cast<void*>(tensors[position]);
    check(fe::detail::set_stream(plan->handle.get(), static_cast<cudaStream_t>(stream)),
          "cudnnSetStream");
    check(plan->graph.execute(plan->handle.get(), pointers, reinterpret_cast<void*>(workspace)));
    // NOLINTEND(performance-no-int-to-ptr)
  });
}

void destroy_plan(Plan* plan) { delete plan; }

constexpr Wrapper kWrapper{kWrapperVersion, start, create_plan, run, destroy_plan};

}  // namespace
}  // namespace gradatim::cuda::cudnn

const gradatim::cuda::cudnn::Wrapper* gradatim_cudnn() { return &gradatim::cuda::cudnn::kWrapper; }
