/* Expands a strip's span of codebook indexes into the L1 cache, where every other loop can read it
 * as 4-bit codes. kernels/codebooks.h draws both forms. */
#ifndef LOWGEMM_EXPAND_H
#define LOWGEMM_EXPAND_H

#include "kernels/codebooks.h"
#include "primitives.h"
#if LANES == 16
#include "kernels/x86/zmm_codebooks.h"
#endif

enum { EXPAND_STEP = 64 }; /* in k */

typedef struct {
    int entry_weights, index_bits;
    bool shared_signs;
} BookShape;

INLINE vint select_bits(uint32_t mask, vint ones, vint zeros) {
#if LANES == 16 /* compilers make two instructions of the plain form */
    return (vint)_mm512_ternarylogic_epi32((Ints)zeros, (Ints)ones, (Ints)splat_int(mask), 0xd8);
#elif LANES == 8
    if (mask == 0xffff) return (vint)_mm256_blend_epi16((Ints)zeros, (Ints)ones, 0x55);
#endif
    return (ones & mask) | (zeros & ~mask);
}

/* In each byte from bit 0 up, under stray bits. */
INLINE vint high_bits_of(IndexShape shape, const uint8_t *from, size_t line) {
    if (!shape.high_bits) return splat_int(0);
    const size_t bit = line * (size_t)shape.high_bits;
    return load_int(from + (shape.high_at + bit / 8) * LINE) >> bit % 8;
}

/* Two lines of words, each with two to a column, from their low and their high bytes. */
INLINE void join_bytes(vint low, vint high, vint words[2]) {
    words[0] = select_bits(0x00ff00ff, low, high << 8);
    words[1] = select_bits(0x00ff00ff, low >> 8, high);
}

INLINE int index_lines(BookShape book) {
    return EXPAND_STEP / 4 / book.entry_weights;
}

INLINE void join_indexes(BookShape book, IndexShape shape, const uint8_t *from, size_t step,
                         uint8_t *to) {
    UNROLLED(i, index_lines(book)) {
        const size_t line = step * (size_t)index_lines(book) + (size_t)i;
        const vint high = high_bits_of(shape, from, line) & field_mask(book.index_bits - 8);
        vint words[2];
        join_bytes(load_int(from + line * LINE), high, words);
        UNROLLED(j, 2) store_int(to + (2 * i + j) * LINE, words[j]);
    }
}

/* The entries for a vector of word indexes. Loads bound this, so four indexes share one. Storing
 * the entries one by one is slower, and so on AMD's cores is a gather instruction. */
INLINE vint gather_by_words(const uint16_t *entries, const uint8_t *indexes) {
    vwords words;
    UNROLLED(i, LANES / 2) {
        uint64_t four;
        memcpy(&four, indexes + (size_t)i * sizeof four, sizeof four);
        UNROLLED(j, 4) {
            KEEP_POINTER(four);
            words[4 * i + j] = entries[j == 3 ? four : four & 0xffff];
            four >>= 16;
        }
    }
    return (vint)words;
}

/* The same for a vector of byte indexes, which then need no join_bytes(). */
INLINE void gather_by_bytes(const uint16_t *entries, const uint8_t *indexes, vint words[2]) {
    vwords even, odd;
    UNROLLED(i, LANES) {
        size_t four = load_raw(indexes, (size_t)i, 4);
        KEEP_POINTER(four);
        even[2 * i] = entries[four & 255], odd[2 * i] = entries[four >> 8 & 255];
        four >>= 16;
        KEEP_POINTER(four);
        even[2 * i + 1] = entries[four & 255], odd[2 * i + 1] = entries[four >> 8];
    }
    words[0] = (vint)even, words[1] = (vint)odd;
}

/* A line's ranks, each in its nibble, among stray bits. */
INLINE vint ranks_of_line(BookShape book, const vint *words, int line) {
    if (book.entry_weights == 4) {
        const vint two = words[line];
        return select_bits(0x0000f0f0, two >> 12, select_bits(0x0f0f0000, two << 12, two));
    }
    const vint two = words[line / 2];
    return line % 2 ? select_bits(0xffff, two >> 16, two >> 2)
                    : select_bits(0xffff, two, two << 14);
}

/* Bit 3 of each nibble is its sign. */
INLINE vint signs_of_line(BookShape book, IndexShape shape, const uint8_t *from, size_t step,
                          int line) {
    if (!book.shared_signs)
        return load_int(from + (shape.signs_at + 2 * step + (size_t)line / 4) * LINE)
               << (3 - line % 4);
    const vint high = load_int(from + (shape.high_at + step) * LINE);
    return (vint)((vsigned)(high << (28 - 4 * (line / 4) - 8 * (int)byte_of_index((size_t)line))) >>
                  31);
}

/* Bit 2 beside a rank of two bits stays stray: the table gives the same value either way. */
INLINE void write_lines(BookShape book, IndexShape shape, const uint8_t *from, size_t step,
                        const vint *words, uint8_t *to) {
    UNROLLED(i, EXPAND_STEP / 8)
        store_int(to + i * LINE, select_bits(0x88888888, signs_of_line(book, shape, from, step, i),
                                             ranks_of_line(book, words, i)));
}

/* The `part`th quarter of a span, whose numbers take less than a line in each. */
INLINE void prefetch_quarter(IndexShape shape, const uint8_t *span, size_t part) {
    const int count = (int)shape.lines / 4 + 1;
    UNROLLED(i, count) __builtin_prefetch(span + (part * (size_t)count + (size_t)i) * LINE);
}

/* Word indexes wait at the end of `to`, which the lines reach only once those are read. */
INLINE void expand_by_words(BookShape book, IndexShape shape, const uint16_t *entries,
                            const uint8_t *from, Range steps, const uint8_t *ahead, Expanded *to) {
    const size_t word_lines = 2 * (size_t)index_lines(book);
    uint8_t *waiting = to->lines[SPAN / 8 - SPAN / EXPAND_STEP * word_lines];
    const bool joined = LANES == 16 || book.index_bits > 8;
    for (size_t step = steps.first; joined && step < steps.end; step++)
        ROLLED_FOR(size_t at = 0; at < LINE; at += sizeof(vint))
            join_indexes(book, shape, from + at, step, waiting + step * word_lines * LINE + at);
#if LANES == 16
    replace_words(book.index_bits, entries, waiting + steps.first * word_lines * LINE,
                  (steps.end - steps.first) * word_lines);
#endif
    for (size_t step = steps.first; step < steps.end; step++) {
        prefetch_quarter(shape, ahead, step);
        ROLLED_FOR(size_t at = 0; at < LINE; at += sizeof(vint)) {
            vint words[EXPAND_STEP / 8];
            UNROLLED(i, (int)word_lines) {
                const size_t line = step * word_lines + (size_t)i;
                if (LANES == 16)
                    words[i] = load_int(waiting + line * LINE + at);
                else if (joined)
                    words[i] = gather_by_words(entries, waiting + line * LINE + at);
                else if (i % 2 == 0)
                    gather_by_bytes(entries, from + line / 2 * LINE + at, words + i);
            }
            write_lines(book, shape, from + at, step, words,
                        to->lines[step * EXPAND_STEP / 8] + at);
        }
    }
}

#if LANES == 16
INLINE void expand_by_bytes(BookShape book, IndexShape shape, const uint8_t *entry_bytes,
                            const uint8_t *from, Range steps, const uint8_t *ahead, Expanded *to) {
    for (size_t step = steps.first; step < steps.end; step++) {
        prefetch_quarter(shape, ahead, step);
        vint words[EXPAND_STEP / 8];
        UNROLLED(pair, index_lines(book) / 2) {
            vint low[2], high[2], bytes[2][2];
            UNROLLED(i, 2) {
                const size_t line = step * (size_t)index_lines(book) + (size_t)(2 * pair + i);
                low[i] = load_int(from + line * LINE), high[i] = high_bits_of(shape, from, line);
            }
            UNROLLED(half, 2)
                permute_bytes(book.index_bits, entry_bytes + (half << book.index_bits), low, high,
                              bytes[half]);
            UNROLLED(i, 2) join_bytes(bytes[0][i], bytes[1][i], words + 4 * pair + 2 * i);
        }
        write_lines(book, shape, from, step, words, to->lines[step * EXPAND_STEP / 8]);
    }
}
#endif

INLINE void expand_codes(BookShape book, const Codebook *codebook, const uint8_t *from, Range k,
                         const uint8_t *ahead, Expanded *to) {
    const IndexShape shape = index_shape(book.entry_weights, book.index_bits, book.shared_signs);
    const Range steps = {k.first / EXPAND_STEP, k.end / EXPAND_STEP};
#if LANES == 16
    if (permutes_bytes()) {
        expand_by_bytes(book, shape, codebook->entry_bytes, from, steps, ahead, to);
        return;
    }
#endif
    expand_by_words(book, shape, codebook->entries, from, steps, ahead, to);
}

INLINE void expand_numbers(const SpanShape *shape, const uint8_t *span, Expanded *to) {
    typedef uint8_t Row __attribute__((vector_size(STRIP)));
    memcpy(to->scales, span, STRIP * sizeof(uint16_t));
    uint8_t(*sub_scales)[STRIP] = to->sub_scales;
    for (size_t at = shape->subs_at; at < shape->codes_at; at += STRIP, sub_scales += 2) {
        Row nibbles;
        memcpy(&nibbles, span + at, STRIP);
        const Row even = ((nibbles + nibbles) & 30) | 1, odd = nibbles >> 3 | 1;
        memcpy(sub_scales[0], &even, STRIP);
        memcpy(sub_scales[1], &odd, STRIP);
    }
}

/* Expands some whole steps of a span, and prefetches the bytes `lead` further on. */
APART void expand(const Layout *layout, const uint8_t *span, Range k, size_t lead, Expanded *to) {
    const Codebook *book = layout->encoding.codebook;
    const uint8_t *from = span + layout->full.codes_at;
    if (k.first == 0) expand_numbers(&layout->full, span, to);
#define EXPAND_IF(weights, bits, shared)                                                           \
    if (book->entry_weights == (weights) && book->index_bits == (bits))                            \
        expand_codes((BookShape){weights, bits, shared}, book, from, k, span + lead, to);
    EXPAND_IF(8, 8, false)
    EXPAND_IF(8, 9, false)
    EXPAND_IF(8, 10, false)
    EXPAND_IF(8, 11, true)
    EXPAND_IF(4, 8, false)
    EXPAND_IF(4, 9, false)
}

#endif
