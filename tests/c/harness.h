/* The tests' main(), assertions that say which case failed, and memory that ends at an
 * unreadable page. TEST_FILTER, a pattern with * and ?, picks tests by name. */
#ifndef LOWGEMM_TESTS_HARNESS_H
#define LOWGEMM_TESTS_HARNESS_H

#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "samples/sources.h"

/* A TEST runs once. A TIER_TEST runs on each tier that this CPU can run. */
#define TEST(name) DEFINE_TEST(name, false)
#define TIER_TEST(name) DEFINE_TEST(name, true)
#define DEFINE_TEST(name, on_each_tier)                                                            \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void add_##name(void) {                                    \
        add_test(#name, name, on_each_tier);                                                       \
    }                                                                                              \
    static void name(void)
void add_test(const char *name, void (*body)(void), bool on_each_tier);

extern Random seeded; /* starts afresh in each test */

/* True on the scalar tier and under a sanitizer, where the largest shapes would take minutes. */
bool is_slow(void);

/* Under a sanitizer, true for five in six cases of a long list: others in each test and tier. */
bool is_left_to_the_plain_build(void);

/* ---- Asserting ---- */

/* Describes the case in hand, for the message of a later failure or memory fault. */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

_Noreturn void fail_at(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
_Noreturn void skip_because(const char *reason);

#define expect(condition, ...) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, __VA_ARGS__))
#define assert_true(condition) expect(condition, "%s is false", #condition)
#define assert_null(pointer) assert_true((pointer) == NULL)
#define assert_non_null(pointer) assert_true((pointer) != NULL)
#define assert_ok(call) expect((call) == LOWGEMM_OK, "%s", lowgemm_last_error())

/* These evaluate each argument once, and a failure shows the values. */
#define assert_int_equal(value, expected)                                                          \
    expect_equal_at(__FILE__, __LINE__, #value, (intmax_t)(value), (intmax_t)(expected))
#define assert_in_range(value, least, most)                                                        \
    expect_in_range_at(__FILE__, __LINE__, #value, value, least, most)
#define assert_string_equal(text, expected)                                                        \
    expect_text_at(__FILE__, __LINE__, #text, text, expected)
void expect_equal_at(const char *file, int line, const char *what, intmax_t value,
                     intmax_t expected);
void expect_in_range_at(const char *file, int line, const char *what, uintmax_t value,
                        uintmax_t least, uintmax_t most);
void expect_text_at(const char *file, int line, const char *what, const char *text,
                    const char *expected);

/* The call must give `status`, and a message of its own that contains `words`. */
#define assert_refused(call, status, words)                                                        \
    expect((forget_error(), (call) == (status)) && strstr(lowgemm_last_error(), words),            \
           "expected %s naming \"%s\", got \"%s\"", #status, words, lowgemm_last_error())
#define assert_invalid(call, words) assert_refused(call, LOWGEMM_INVALID, words)
void forget_error(void);

#define assert_same_bytes(a, b, bytes) expect(same_bytes(a, b, bytes), "%s differs from %s", #a, #b)
#define assert_untouched(data, bytes) expect(is_poison(data, bytes), "%s was written to", #data)
bool same_bytes(const void *a, const void *b, size_t bytes);
bool is_poison(const void *data, size_t bytes);

/* Runs `body` in a forked child, which must neither fail nor hang. */
void in_child(void (*body)(const void *), const void *argument);

/* ---- Memory ---- */

enum { POISON = 0xff }; /* NaN in every float type */

/* Poisoned bytes that end at an unreadable page. */
void *buffer(size_t bytes);
void *copy_of(const void *data, size_t bytes);
float *floats(size_t count, float value);

/* Has the weights freed along with the buffers. */
lowgemm_weights *keep(lowgemm_weights *weights);

/* Buffers and kept weights last until the test ends, or until a release of an earlier mark. */
size_t mark(void);
void release(size_t mark);

#endif
