// The two ways in which the compiler fails: the caller's mistake, or its own.
#pragma once

#include <stdexcept>

#include "text.h"

namespace nvf {

// The program or its inputs are wrong. Never answered with a fallback.
class UserError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The compiler is wrong, or its tools failed.
class InternalError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Sizes that do not fit in 64 bits. Planning works with numbers of its own, and must answer for those itself.
class Overflow : public UserError {
 public:
  using UserError::UserError;
};

// Runs a stage of planning. Whatever it throws is an InternalError, unless it names a mistake of the user's.
template <typename Stage>
void blameCompiler(const Stage& stage) {
  try {
    stage();
  } catch (const Overflow& error) {
    throw InternalError(concat("index arithmetic overflowed: ", error.what()));
  } catch (const UserError&) {
    throw;
  } catch (const std::exception& error) {
    throw InternalError(error.what());
  }
}

}  // namespace nvf

// Macros, so that the message is built only on failure.
#define NVF_CHECK(condition, ...) \
  (static_cast<bool>(condition) ? void() : throw ::nvf::UserError(::nvf::concat(__VA_ARGS__)))

#define NVF_FAIL(...) \
  throw ::nvf::InternalError(::nvf::concat("internal error at ", __FILE__, ":", __LINE__, ": ", __VA_ARGS__))

#define NVF_ASSERT(condition, ...) (static_cast<bool>(condition) ? void() : NVF_FAIL(__VA_ARGS__))
