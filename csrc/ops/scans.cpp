#include "ops/scans.h"

#include <algorithm>

#include "errors.h"
#include "ops/arithmetic.h"
#include "ops/type_promotion.h"

namespace nvf {
namespace {

using Kind = Reduce::Kind;

TensorView* scan(Kind kind, TensorView* x, int64_t dim, DataType dtype) {
  const char* op = kind == Kind::Sum ? "cumsum" : "cumprod";
  NVF_CHECK(hasArithmetic(x->dtype()), op, " is not defined for ", x->dtype());
  const int axis = wrapAxis(dim, std::max(x->rank(), 1), op);
  if (x->rank() == 0) {
    return copy(x, dtype);
  }
  TensorView* terms = cast(cast(x, dtype), accumulatorFor(dtype));
  TensorView* totals = x->fusion().makeTensor(terms->dtype(), TensorDomain(mirror(x->axes())));
  return cast(x->fusion().addExpr(Scan{kind, axis}, {terms}, {totals}), dtype);
}

}  // namespace

TensorView* cumsum(TensorView* x, int64_t dim, std::optional<DataType> dtype) {
  return scan(Kind::Sum, x, dim, sumType(x, dtype));
}

TensorView* cumprod(TensorView* x, int64_t dim, std::optional<DataType> dtype) {
  return scan(Kind::Product, x, dim, sumType(x, dtype));
}

}  // namespace nvf
