// A stack of open scopes. A statement can be added to any of them, and then comes before the scopes
// that are open inside it. Emitting each value at the depth of its deepest operand hoists it out of
// all the loops that it does not vary in.
#pragma once

#include <limits>
#include <string>
#include <unordered_map>
#include <vector>

namespace nvf {

struct Statement {
  enum class Kind {
    Line,
    Group,  // A scope of the emitter's that needs no braces.
    If,
    Loop,
    Function,
  };
  static constexpr int kUnrollFully = 0;

  Kind kind = Kind::Group;
  std::string text;  // The line, the condition, or the head of the loop or function.
  int unroll = kUnrollFully;
  std::vector<Statement> body;
};

inline Statement line(std::string text) {
  return {Statement::Kind::Line, std::move(text)};
}

// `const auto name = [&](parameters) { body };`
inline Statement function(const std::string& name, const std::string& parameters, Statement body) {
  return {.kind = Statement::Kind::Function,
          .text = "const auto " + name + " = [&](" + parameters + ")",
          .body = {std::move(body)}};
}

void printCuda(const Statement& statement, int indent, std::string& out);

// An expression, and the outermost scope in which it means something.
struct Value {
  // It differs between lanes, and so belongs in the loop over them, which is always the innermost.
  static constexpr int kPerLane = std::numeric_limits<int>::max();

  std::string text;
  int depth = 0;
};

inline std::string parenthesized(const std::string& text) {
  return text.find(' ') == std::string::npos ? text : "(" + text + ")";
}

class CodeBuilder {
 public:
  int depth() const { return static_cast<int>(scopes_.size()) - 1; }

  void open(Statement scope = {}) { scopes_.push_back({.statement = std::move(scope)}); }
  void close();
  // Keeps all later values within the current scope, for as long as it is open.
  void stopHoisting() { scopes_.back().keeps_values = true; }
  // A builder for code at this depth, which reuses none of the values defined here.
  CodeBuilder nested() const;
  void append(CodeBuilder nested);
  void append(Statement statement) { scopes_.back().statement.body.push_back(std::move(statement)); }
  Statement finish() && { return std::move(scopes_.front().statement); }

  void line(std::string text, int at = Value::kPerLane);
  // Under the predicates of all open scopes, and `condition` if there is one.
  void guardedLine(const std::string& text, const std::string& condition = "");
  std::string freshName(const std::string& prefix) { return prefix + std::to_string(next_name_++); }
  // `const type name = value`, unless the same text already has a name.
  Value define(const std::string& type, const std::string& prefix, const Value& value);

  // Makes the current scope run idle, without touching memory, in threads where `name` is false.
  void addPredicate(const std::string& name) { scopes_.back().predicates.push_back(name); }
  std::vector<std::string> predicates(int at) const;

  // Forgotten when the scope at `at` closes.
  void remember(const std::string& key, const Value& value, int at);
  const Value* recall(const std::string& key) const;

 private:
  struct Scope {
    Statement statement;
    std::vector<std::string> predicates;
    std::unordered_map<std::string, Value> memory;
    bool keeps_values = false;
  };

  Scope& scopeAt(int at);

  std::vector<Scope> scopes_{1};
  int next_name_ = 0;
};

}  // namespace nvf
