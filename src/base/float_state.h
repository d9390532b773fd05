/* Every stage computes in the default floating-point state, whatever its thread has set: round to
 * nearest, subnormals kept, no traps. Afterwards even the sticky flags are as they were. */
#ifndef LOWGEMM_FLOAT_STATE_H
#define LOWGEMM_FLOAT_STATE_H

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

#endif
#endif
