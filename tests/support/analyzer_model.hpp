#pragma once

// For Clang's static analyzer only. It evaluates the operands of each EXPECT_* and ASSERT_*, and continues on the path
// on which the assertion holds. Otherwise it would spend its budget for a test on GoogleTest's failure messages.

#ifdef __clang_analyzer__
#pragma clang system_header

#include <gmock/gmock.h>

bool get_unknown_result();
template <class... Operands>
bool evaluate_predicate(const Operands&... /*operands*/) {
  return get_unknown_result();
}
__attribute__((analyzer_noreturn)) const char* end_analysis_path();

#define NIGHTJAR_MODEL_ASSERTION(condition, fail) \
  GTEST_AMBIGUOUS_ELSE_BLOCKER_                   \
  if (condition)                                  \
    ;                                             \
  else                                            \
    fail(end_analysis_path())

#undef GTEST_TEST_BOOLEAN_
#undef GTEST_PRED_FORMAT1_
#undef GTEST_PRED_FORMAT2_
#undef GTEST_PRED_FORMAT3_
#define GTEST_TEST_BOOLEAN_(expression, text, actual, expected, fail) NIGHTJAR_MODEL_ASSERTION(expression, fail)
#define GTEST_PRED_FORMAT1_(matcher, a, fail) NIGHTJAR_MODEL_ASSERTION(evaluate_predicate(matcher, a), fail)
#define GTEST_PRED_FORMAT2_(predicate, a, b, fail) NIGHTJAR_MODEL_ASSERTION(evaluate_predicate(a, b), fail)
#define GTEST_PRED_FORMAT3_(predicate, a, b, c, fail) NIGHTJAR_MODEL_ASSERTION(evaluate_predicate(a, b, c), fail)
#endif
