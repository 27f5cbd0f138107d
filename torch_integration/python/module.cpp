#include "errors.h"
#include "torch_integration/python/bindings.h"

PYBIND11_MODULE(_C, module) {
  // Torch raises RuntimeError for bad shapes and indices, and callers catch that.
  const auto& user_error =
      pybind11::register_exception<nvf::UserError>(module, "UserError", PyExc_RuntimeError);
  pybind11::register_exception<nvf::Overflow>(module, "SizeOverflowError", user_error);
  pybind11::register_exception<nvf::InternalError>(module, "InternalError", PyExc_RuntimeError);
  nvf::bindIr(module);
  nvf::bindOps(module);
  nvf::bindInstallation(module);
  nvf::bindReports(module);
  nvf::bindExecution(module);
}
