/* Every stage computes in the default floating-point state, whatever its thread has set: round to
 * nearest, subnormals kept, no traps. Afterwards even the sticky flags are as they were. */
#ifndef LOWGEMM_FLOAT_STATE_H
#define LOWGEMM_FLOAT_STATE_H

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>

typedef unsigned FloatState;

static inline FloatState enter_default_float_state(void) {
    enum { FLAGS = 0x3f, DEFAULT = 0x1f80 };
    FloatState caller = _mm_getcsr();
    if ((caller & ~(unsigned)FLAGS) != DEFAULT) _mm_setcsr(DEFAULT);
    return caller;
}

static inline void restore_float_state(FloatState caller) {
    _mm_setcsr(caller);
}

/* Operands and results. Only vector tiers do this, and they turn it off again. */
static inline void flush_subnormals(bool on) {
    enum { FLUSHES = 0x8040 };
    _mm_setcsr(on ? _mm_getcsr() | FLUSHES : _mm_getcsr() & ~(unsigned)FLUSHES);
}

#else
#include <fenv.h>

typedef fenv_t FloatState;

static inline FloatState enter_default_float_state(void) {
    FloatState caller;
    fegetenv(&caller);
    fesetenv(FE_DFL_ENV);
    return caller;
}

static inline void restore_float_state(FloatState caller) {
    fesetenv(&caller);
}

#if defined(__aarch64__) && defined(__GNUC__)
static inline void flush_subnormals(bool on) {
    const uint64_t flushes = 1 << 24;
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0"
                     :
                     : "r"(on ? control | flushes : control & ~flushes)
                     : "memory");
}
#endif

#endif
#endif
