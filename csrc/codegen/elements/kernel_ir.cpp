#include "codegen/elements/kernel_ir.h"

#include "errors.h"

namespace nvf {

void printCuda(const Statement& statement, int indent, std::string& out) {
  const auto line = [&](const std::string& text) { out.append(indent, ' ').append(text).push_back('\n'); };
  const auto body = [&](int body_indent) {
    for (const Statement& inner : statement.body) {
      printCuda(inner, body_indent, out);
    }
  };
  if (statement.kind == Statement::Kind::Line) {
    line(statement.text);
  } else if (statement.kind == Statement::Kind::Group) {
    body(indent);
  } else if (statement.kind == Statement::Kind::Function) {
    line(statement.text + " {");
    body(indent + 2);
    line("};");
  } else if (!statement.body.empty()) {
    if (statement.kind == Statement::Kind::Loop) {
      line(statement.unroll == Statement::kUnrollFully ? "#pragma unroll"
                                                       : concat("#pragma unroll ", statement.unroll));
    }
    line(concat(statement.kind == Statement::Kind::Loop ? "for (" : "if (", statement.text, ") {"));
    body(indent + 2);
    line("}");
  }
}

}  // namespace nvf
