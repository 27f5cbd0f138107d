#include <pybind11/functional.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/jit/python/pybind.h>
#include <torch/csrc/jit/python/pybind_utils.h>

#include "errors.h"
#include "torch_integration/dispatcher_call.h"
#include "torch_integration/executor.h"
#include "torch_integration/overlap.h"
#include "torch_integration/python/bindings.h"

namespace nvf {
namespace {

// An argument that views a tensor of the fusion. `geometry` is as DispatcherCall::Input describes.
struct StridedView {
  TensorView* base;
  std::vector<Val*> geometry;
};

// Constants become IValues now; the fusion's values become inputs of the expression.
DispatcherCall::Argument toArgument(py::handle value, const c10::Argument& parameter,
                                    std::vector<Val*>& inputs) {
  const auto is_value = [](py::handle item) {
    return py::isinstance<Val>(item) || py::isinstance<StridedView>(item);
  };
  const auto as_input = [&](py::handle item) {
    if (py::isinstance<StridedView>(item)) {
      const auto& [base, geometry] = item.cast<const StridedView&>();
      const DispatcherCall::Input input{inputs.size(), geometry.size() / 2};
      inputs.push_back(base);
      inputs.insert(inputs.end(), geometry.begin(), geometry.end());
      return input;
    }
    inputs.push_back(item.cast<Val*>());
    return DispatcherCall::Input{inputs.size() - 1};
  };
  if (is_value(value)) {
    return as_input(value);
  }
  if (py::isinstance<py::list>(value) && std::any_of(value.begin(), value.end(), is_value)) {
    DispatcherCall::InputList items;
    for (const py::handle item : value) {
      items.push_back(item.is_none() ? std::nullopt : std::optional(as_input(item)));
    }
    return items;
  }
  const torch::jit::ToIValueAllowNumbersAsTensors allow_numbers(true);
  return torch::jit::toIValue(value, parameter.real_type(), parameter.N());
}

void addAtenOp(Fusion& fusion, const std::string& name, const std::string& overload,
               const py::list& arguments, const std::vector<TensorView*>& outputs,
               std::vector<size_t> results, const py::kwargs& traits) {
  const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload.c_str());
  std::vector<Val*> inputs;
  std::vector<DispatcherCall::Argument> converted;
  for (const py::handle argument : arguments) {
    converted.push_back(toArgument(argument, op.schema().arguments().at(converted.size()), inputs));
  }
  auto call = std::make_shared<DispatcherCall>(op, std::move(converted), std::move(results));
  call->reason = traits["reason"].cast<std::string>();
  call->has_side_effects = traits["has_side_effects"].cast<bool>();
  call->needs_declared_strides = traits["needs_declared_strides"].cast<bool>();
  call->returns_views = traits["returns_views"].cast<bool>();
  call->is_asynchronous = traits["is_asynchronous"].cast<bool>();
  for (const Val* table : traits["tables"].cast<std::vector<Val*>>()) {
    call->mutated_inputs.push_back(std::ranges::find(inputs, table) - inputs.begin());
    NVF_ASSERT(call->mutated_inputs.back() < inputs.size(), name, " does not take ", table->name());
  }
  fusion.addExpr(AtenOp{std::move(call)}, std::move(inputs), outputs);
}

c10::IValue toInput(py::handle value) {
  if (THPVariable_Check(value.ptr())) {
    return THPVariable_Unpack(value.ptr());
  }
  if (PyFloat_Check(value.ptr())) {
    return PyFloat_AS_DOUBLE(value.ptr());
  }
  NVF_CHECK(value.is_none() || PyLong_Check(value.ptr()), "an input must be a tensor or a number, not ",
            Py_TYPE(value.ptr())->tp_name);
  return value.is_none() ? c10::IValue(at::Tensor()) : c10::IValue(value.cast<int64_t>());
}

using PythonStandIn = std::function<py::list(const std::vector<c10::IValue>&)>;

decltype(ExecutorObserver::stand_in) adaptStandIn(PythonStandIn function) {
  if (!function) {
    return nullptr;
  }
  return [function = std::move(function)](const std::vector<c10::IValue>& inputs) {
    const py::gil_scoped_acquire locked;
    std::vector<c10::IValue> outputs;
    for (const py::handle output : function(inputs)) {
      outputs.push_back(toInput(output));
    }
    return outputs;
  };
}

std::optional<std::vector<int64_t>> overlapOf(const py::sequence& values, const std::vector<bool>& updated) {
  NVF_CHECK(values.size() == updated.size(), "the graph takes ", updated.size(), " inputs, not ",
            values.size());
  std::vector<at::Tensor> tensors;
  tensors.reserve(updated.size());
  for (const py::handle value : values) {
    tensors.push_back(THPVariable_Check(value.ptr()) ? THPVariable_Unpack(value.ptr()) : at::Tensor());
  }
  return describeOverlap(tensors, updated);
}

void discardPythonError() {
  const py::gil_scoped_acquire locked;
  PyErr_Clear();
}

// Empties the list, so that each input can be freed after its last use.
py::list runExecutor(Executor& executor, const py::list& arguments) {
  HANDLE_TH_ERRORS
  std::vector<c10::IValue> inputs;
  inputs.reserve(arguments.size());
  for (const py::handle argument : arguments) {
    inputs.push_back(toInput(argument));
  }
  PyList_SetSlice(arguments.ptr(), 0, PY_SSIZE_T_MAX, nullptr);
  std::vector<c10::IValue> outputs;
  {
    const py::gil_scoped_release unlocked;
    outputs = executor.run(std::move(inputs));
  }
  py::list results(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    results[i] = outputs[i].isTensor() ? py::cast(std::move(outputs[i]).toTensor())
                                       : torch::jit::toPyObject(std::move(outputs[i]));
  }
  return results;
  END_HANDLE_TH_ERRORS_PYBIND
}

void bindSession(py::module_& module) {
  py::class_<Session, std::shared_ptr<Session>>(module, "Session")
      .def(py::init())
      .def("use_disk",
           [](Session& session, bool uses) {
             session.kernels.useDisk(uses);
             session.choices.useDisk(uses);
           })
      .def("count_failure", [](Session& session) { ++session.compiler_failures; })
      .def("counters", [](const Session& session) {
        return std::map<std::string, int64_t>{
            {"runtimes_built", session.runtimes_built},
            {"kernels_compiled", session.kernels.counters().kernels_compiled},
            {"disk_cache_hits", session.kernels.counters().disk_cache_hits},
            {"segments_tuned", session.segments_tuned},
            {"kernel_launches", session.kernel_launches},
            {"graphs_captured", session.graphs_captured},
            {"graph_replays", session.graph_replays},
            {"compiler_failures", session.compiler_failures},
            {"layout_mismatches", session.layout_mismatches}};
      });
}

void bindTuning(py::module_& module) {
  py::class_<TuningReport::Timing>(module, "Timing")
      .def_readonly("name", &TuningReport::Timing::name)
      .def_readonly("microseconds", &TuningReport::Timing::microseconds)
      .def_readonly("flaw", &TuningReport::Timing::flaw);
  py::class_<TuningReport>(module, "TuningReport")
      .def_readonly("done", &TuningReport::done)
      .def_readonly("total", &TuningReport::total)
      .def_readonly("ops", &TuningReport::ops)
      .def_readonly("timings", &TuningReport::timings)
      .def_readonly("seconds", &TuningReport::seconds)
      .def_readonly("chosen", &TuningReport::chosen);
}

}  // namespace

void bindExecution(py::module_& module) {
  bindSession(module);
  bindTuning(module);
  py::class_<StridedView>(module, "StridedView").def(py::init<TensorView*, std::vector<Val*>>());
  module.def("add_aten_op", &addAtenOp);
  module.def("describe_overlap", &overlapOf);
  py::enum_<Target>(module, "Target")
      .value("cuda", Target::Cuda)
      .value("emulator", Target::Emulator)
      .value("aten", Target::Aten);
  py::enum_<Pass>(module, "Pass")
      .value("inference", Pass::Inference)
      .value("forward", Pass::Forward)
      .value("backward", Pass::Backward);
  py::class_<Executor>(module, "Executor")
      .def(py::init([](std::shared_ptr<Fusion> fusion, std::shared_ptr<Session> session,
                       decltype(ExecutorObserver::on_build) on_build,
                       decltype(ExecutorObserver::on_failure) on_failure, PythonStandIn stand_in,
                       decltype(ExecutorObserver::on_tuned) on_tuned, Target target, at::Device device,
                       bool strict, bool autotune, bool fuse_resize_with_index, bool tiny_device,
                       bool warpgroups, std::optional<bool> cuda_graphs,
                       std::optional<bool> generate_products, Pass pass, std::vector<bool> saved_outputs) {
             const CudaGraphs graphs = !cuda_graphs   ? CudaGraphs::WhereTheyPay
                                       : *cuda_graphs ? CudaGraphs::WhereSafe
                                                      : CudaGraphs::Never;
             SchedulerOptions scheduler{tiny_device ? DeviceProperties::tiny() : DeviceProperties{},
                                        fuse_resize_with_index, generate_products};
             scheduler.device.has_warpgroups = warpgroups;
             return std::make_unique<Executor>(
                 std::move(fusion),
                 ExecutorOptions{target, device, scheduler, strict, graphs, discardPythonError, pass,
                                 std::move(saved_outputs), autotune},
                 std::move(session),
                 ExecutorObserver{std::move(on_build), std::move(on_failure),
                                  adaptStandIn(std::move(stand_in)), std::move(on_tuned)});
           }),
           py::arg("fusion"), py::arg("session"), py::arg("on_build"), py::arg("on_failure"),
           py::arg("stand_in"), py::kw_only(), py::arg("on_tuned"), py::arg("target"), py::arg("device"),
           py::arg("strict"), py::arg("autotune"), py::arg("fuse_resize_with_index"), py::arg("tiny_device"),
           py::arg("warpgroups"), py::arg("cuda_graphs"), py::arg("generate_products"), py::arg("of_pass"),
           py::arg("saved_outputs"))
      .def("run", &runExecutor)
      .def("latest_plan", &Executor::latestPlan);
}

}  // namespace nvf
