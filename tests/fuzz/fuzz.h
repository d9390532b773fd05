/* What the fuzzer's operations share. */
#ifndef LOWGEMM_TESTS_FUZZ_H
#define LOWGEMM_TESTS_FUZZ_H

#include "inspect.h"
#include "samples/sources.h"

enum { POISON = 0xff };

/* `fused` picks the tiers, and the scalar reference that rounds as they do. */
void fuzz_product(bool fused);
void fuzz_attention(bool fused);
void fuzz_experts(bool fused);

#define check(condition) ((condition) ? (void)0 : failed(__FILE__, __LINE__, #condition))
_Noreturn void failed(const char *file, int line, const char *condition);

/* The case, for a failure's message. */
extern char doing[200];

/* Any NaN equals any NaN. */
bool same_number(float a, float b);

/* Whether this CPU runs the tier, with or without a fused multiply-add as given. */
bool rounds_as(const Tier *tier, bool fused);

/* ---- Drawing from the input, and past its end from numbers that its start seeds ---- */

extern Random seeded;

size_t draw(size_t limit);
bool rarely(void);
const Format *draw_format(void);

/* Near `value`, small, or huge in a way that wraps back to `value`. */
size_t spoiled(size_t value);

/* Repeats a few drawn bytes over a drawn stretch, up to twice. */
void overwrite(void *data, size_t bytes);

/* ---- Memory, which ASan guards and which lasts for one input ---- */

void *poisoned(size_t bytes);
bool is_untouched(const void *data, size_t bytes);

#endif
