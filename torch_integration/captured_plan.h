// A launch plan recorded as a CUDA graph, with the way of its inputs in and of its outputs out.
#pragma once

#include "torch_integration/launch_plan.h"

namespace nvf {

// What a graph would depend on if it used this input as it is: a device tensor's address, or the bits
// of a number or a host scalar.
uint64_t identityOf(const c10::IValue& input);

// Roughly what moving a tensor into or out of a graph costs.
double copyMicroseconds(size_t bytes, const DeviceProperties& device);

class CapturedPlan {
 public:
  // Memory of the graph's pool that outputs view.
  struct Result {
    char* address;
    size_t bytes;
    std::vector<size_t> outputs;
  };

  // The inputs marked in `copied` are copied in at each replay. The graph is tied to the identities of
  // the rest. Null if the plan cannot be recorded. `reservations` gets the storage of each result.
  // The pool first grows by `growth` bytes in one piece.
  static std::unique_ptr<CapturedPlan> capture(const LaunchPlan& plan, std::vector<c10::IValue> inputs,
                                               const std::vector<bool>& copied, GraphPool& pool,
                                               Session& session,
                                               std::vector<c10::Storage>* reservations = nullptr,
                                               size_t growth = 0);

  const std::vector<Result>& results() const { return results_; }

  // `kept` has the bytes of those results that stay where they are. The others are copied out, so that no
  // later replay changes them. It reads only the inputs that are copied in, or that an output views.
  std::vector<c10::IValue> replay(const std::vector<c10::IValue>& inputs, Session& session,
                                  std::vector<at::Tensor> kept = {}) const;

 private:
  struct CopiedInput {
    size_t position;
    char* address;
    size_t bytes;
  };
  // An input of the recording, which may have been freed since.
  struct Given {
    std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> storage;
    int64_t offset_bytes = 0;
  };
  struct Output {
    std::optional<size_t> input;   // Whose memory it views,
    std::optional<size_t> result;  // or which of the results it does. With neither, it is `constant`.
    c10::IValue constant;
    at::DimVector sizes;
    at::DimVector strides;
    int64_t offset_bytes = 0;
    at::ScalarType type = at::ScalarType::Undefined;
  };

  explicit CapturedPlan(std::shared_ptr<const Runtime> runtime) : runtime_(std::move(runtime)) {}

  std::vector<c10::Storage> record(const LaunchPlan& plan, std::vector<c10::IValue> inputs,
                                   const std::vector<bool>& copied, Session& session);
  Output describe(const c10::IValue& output, const std::vector<Given>& inputs,
                  std::vector<c10::Storage>& results);

  std::shared_ptr<const Runtime> runtime_;  // Keeps the kernels loaded.
  std::unique_ptr<CudaGraph> graph_;
  std::vector<CopiedInput> copied_;
  std::vector<Result> results_;
  std::vector<Output> outputs_;
  char* random_ = nullptr;  // The seed and the offset.
  int64_t launches_ = 0;
};

}  // namespace nvf
