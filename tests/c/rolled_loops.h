/* Goes before every file of an instrumented build. With its loops unrolled and inlined for each
 * class, an instrumented tier takes many minutes to compile. The same source as plain loops and
 * calls takes seconds. */
#pragma clang diagnostic ignored "-Wbuiltin-macro-redefined"
#define _Pragma(text)
#define always_inline unused
