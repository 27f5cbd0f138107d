#include <pybind11/stl.h>

#include "errors.h"
#include "ir/printer.h"
#include "torch_integration/python/bindings.h"
#include "torch_integration/recordable.h"
#include "torch_integration/report.h"

namespace nvf {

namespace py = pybind11;

void bindReports(py::module_& module) {
  py::class_<LaunchShape>(module, "LaunchShape")
      .def_readonly("blocks", &LaunchShape::blocks)
      .def_readonly("threads", &LaunchShape::threads)
      .def_readonly("shared_bytes", &LaunchShape::shared_bytes)
      .def_readonly("blocks_per_cluster", &LaunchShape::blocks_per_cluster);
  py::class_<KernelResources>(module, "KernelResources")
      .def_readonly("registers", &KernelResources::registers)
      .def_readonly("spilled_bytes", &KernelResources::spilled_bytes);
  py::class_<LaunchReport>(module, "LaunchReport")
      .def_readonly("kernel", &LaunchReport::kernel)
      .def_readonly("text", &LaunchReport::text)
      .def_readonly("shape", &LaunchReport::shape)
      .def_readonly("resources", &LaunchReport::resources);
  py::class_<SegmentReport>(module, "SegmentReport")
      .def_readonly("scheduler", &SegmentReport::scheduler)
      .def_readonly("ops", &SegmentReport::ops)
      .def_readonly("lines", &SegmentReport::lines)
      .def_readonly("reason", &SegmentReport::reason)
      .def_readonly("launches", &SegmentReport::launches)
      .def_readonly("producers", &SegmentReport::producers)
      .def_readonly("ir", &SegmentReport::ir)
      .def_readonly("parameters", &SegmentReport::parameters)
      .def_readonly("is_view", &SegmentReport::is_view)
      .def_readonly("bytes", &SegmentReport::bytes)
      .def_readonly("copy_microseconds", &SegmentReport::copy_microseconds)
      .def_readonly("tensor_core_microseconds", &SegmentReport::tensor_core_microseconds);
  py::class_<LaunchPlan, std::shared_ptr<LaunchPlan>>(module, "LaunchPlan")
      .def("segments", &describeSegments)
      .def("is_recordable", [](const LaunchPlan& plan) { return isRecordable(*plan.runtime()); })
      .def("ir", [](const LaunchPlan& plan) { return concat(plan.runtime()->fusion()); });
}

}  // namespace nvf
