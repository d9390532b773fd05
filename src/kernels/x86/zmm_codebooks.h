/* Looks codebook entries up with AVX-512's permutes, which read two registers' worth at a time.
 * Gathers are slower than these, and on AMD's cores than plain loads. */
#ifndef LOWGEMM_X86_ZMM_CODEBOOKS_H
#define LOWGEMM_X86_ZMM_CODEBOOKS_H

#include "kernels/x86/zmm.h"
#include "platform/cpu.h"

enum { MOST_PERMUTED_BITS = 9 }; /* for longer indexes, permutes of words lose to plain loads */

/* Replaces each word of some lines by its entry. */
INLINE void permute_words(int index_bits, const uint16_t *entries, uint8_t *words, size_t lines) {
    const int pairs = 1 << (index_bits - 6);
    Ints tables[1 << (MOST_PERMUTED_BITS - 5)];
    UNROLLED(i, 2 * pairs) {
        tables[i] = (Ints)load_int(entries + 32 * i);
        KEEP(tables[i]);
    }
    for (; lines; lines--, words += LINE) {
        const vwords indexes = (vwords)load_int(words);
        Ints found[1 << (MOST_PERMUTED_BITS - 6)];
        UNROLLED(i, pairs)
            found[i] = _mm512_permutex2var_epi16(tables[2 * i], (Ints)indexes, tables[2 * i + 1]);
        UNROLLED(round, index_bits - 6) {
            const __mmask32 upper = _mm512_movepi16_mask((Ints)(indexes << (9 - round)));
            UNROLLED(i, pairs / 2 >> round)
                found[i] = _mm512_mask_blend_epi16(upper, found[2 * i], found[2 * i + 1]);
        }
        store_int(words, (vint)found[0]);
    }
}

/* The same for indexes of any length. Compilers insert poorly into vectors this wide. */
INLINE void replace_words(int index_bits, const uint16_t *entries, uint8_t *words, size_t lines) {
    if (index_bits <= MOST_PERMUTED_BITS) {
        permute_words(index_bits, entries, words, lines);
        return;
    }
    for (const uint8_t *end = words + lines * LINE; words < end; words += LINE)
        UNROLLED(i, LINE / 4) {
            uint32_t pair = load_raw(words, (size_t)i, 4);
            KEEP_POINTER(pair);
            store_raw(words, 2 * (size_t)i, 2, entries[pair & 0xffff]);
            FORGET_MEMORY(); /* or compilers join the two stores, at the cost of two more steps */
            store_raw(words, 2 * (size_t)i + 1, 2, entries[pair >> 16]);
        }
}

/* Bytes take half as many permutes, but need VBMI, which of the CPUs with VNNI only Cascade Lake
 * and Cooper Lake lack. The tier without VNNI never uses it, so the words stay tested. */
INLINE bool permutes_bytes(void) {
#ifdef __AVX512VNNI__
    return lowgemm_has_vbmi();
#else
    return false;
#endif
}

/* Replaces the chosen bytes of `indexes` by their entries in two vectors. */
INLINE vint permute_chosen(vint indexes, __mmask64 chosen, const vint table[2]) {
    __asm__("vpermi2b %3, %2, %0%{%1%}"
            : "+v"(indexes)
            : "Yk"(chosen), "v"(table[0]), "v"(table[1]));
    return indexes;
}

INLINE vint choose_by_bit(vint bytes, int bit, vint ones, vint zeros) {
    const __mmask64 set = _mm512_test_epi8_mask((Ints)bytes, _mm512_set1_epi8((char)(1 << bit)));
    return (vint)_mm512_mask_blend_epi8(set, (Ints)zeros, (Ints)ones);
}

/* One byte of each entry, for two lines of indexes, which share the loads of the table. Their bits
 * from 8 on are in the bytes of `high`, from bit 0 up. */
INLINE void permute_bytes(int index_bits, const uint8_t *table, const vint low[2],
                          const vint high[2], vint entries[2]) {
    const int count = 1 << (index_bits - 8);
    vint found[2][8];
    UNROLLED(i, count)
        UNROLLED(half, 2) {
            const uint8_t *part = table + 256 * i + 128 * half;
            const vint pair[2] = {load_int(part), load_int(part + LINE)};
            UNROLLED(line, 2) {
                const __mmask64 upper = _mm512_movepi8_mask((Ints)low[line]);
                found[line][i] = half ? permute_chosen(found[line][i], upper, pair)
                                      : permute_chosen(low[line], _knot_mask64(upper), pair);
            }
        }
    UNROLLED(line, 2) {
        vint *left = found[line];
        UNROLLED(bit, index_bits - 8)
            UNROLLED(i, count / 2 >> bit)
                left[i] = choose_by_bit(high[line], bit, left[2 * i + 1], left[2 * i]);
        entries[line] = left[0];
    }
}

#endif
