/* No emulator has AVX-VNNI. Linked into the `lowgemm` command, this makes an AVX2 CPU claim it, and
 * carries out each `vpdpbusd` or `vpdpwssd` in the handler of the SIGILL that it raises. Every
 * other instruction of the tier runs on the real CPU. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

#include "platform/cpu.h"

/* Byte offsets in the XSAVE area of a signal frame. */
enum { LOW_HALVES = 160, HEADER = 512, HIGH_HALVES = 576, HALF = 16 };
enum { DOT_BYTES = 0x50, DOT_WORDS = 0x52 };

typedef union {
    uint8_t u8[32];
    int8_t i8[32];
    int16_t i16[16];
    uint32_t u32[8];
} Ymm;

static unsigned long emulated;

static void load_register(const uint8_t *state, size_t number, Ymm *value) {
    memcpy(value->u8, state + LOW_HALVES + number * HALF, HALF);
    memcpy(value->u8 + HALF, state + HIGH_HALVES + number * HALF, HALF);
}

static void store_register(uint8_t *state, size_t number, const Ymm *value) {
    memcpy(state + LOW_HALVES + number * HALF, value->u8, HALF);
    memcpy(state + HIGH_HALVES + number * HALF, value->u8 + HALF, HALF);
}

/* A clear bit in the header says that those halves are zero, whatever the area holds. */
static void make_halves_explicit(uint8_t *state) {
    if (!(state[HEADER] & 2)) memset(state + LOW_HALVES, 0, 16 * HALF);
    if (!(state[HEADER] & 4)) memset(state + HIGH_HALVES, 0, 16 * HALF);
    state[HEADER] |= 6;
}

static const void *as_pointer(greg_t address) {
    const void *pointer;
    memcpy(&pointer, &address, sizeof pointer);
    return pointer;
}

/* Decodes the memory operand of the instruction at `code`, and adds its bytes to `length`. */
static const void *operand_address(const greg_t *saved, const uint8_t *code, size_t *length) {
    static const int general[16] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                    REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                    REG_R12, REG_R13, REG_R14, REG_R15};
    int mode = code[4] >> 6;
    int base = code[4] & 7;
    bool indexed = base == 4;
    greg_t address = 0;
    if (indexed) {
        int scaled = code[(*length)++];
        int index = (scaled >> 3 & 7) | (code[1] & 0x40 ? 0 : 8);
        if (index != 4) address = saved[general[index]] * (1 << (scaled >> 6));
        base = scaled & 7;
    }
    bool has_base = mode != 0 || base != 5;
    if (has_base) address += saved[general[base | (code[1] & 0x20 ? 0 : 8)]];
    if (mode == 1) {
        address += (int8_t)code[(*length)++];
    } else if (mode == 2 || !has_base) {
        int32_t displacement;
        memcpy(&displacement, code + *length, sizeof displacement);
        *length += sizeof displacement;
        address += displacement;
    }
    if (!has_base && !indexed) address += saved[REG_RIP] + (greg_t)*length;
    return as_pointer(address);
}

static void accumulate(int opcode, const Ymm *a, const Ymm *b, Ymm *sums) {
    if (opcode == DOT_BYTES)
        for (int i = 0; i < 32; i++) sums->u32[i / 4] += (uint32_t)(a->u8[i] * b->i8[i]);
    else
        for (int i = 0; i < 16; i++) sums->u32[i / 2] += (uint32_t)(a->i16[i] * b->i16[i]);
}

/* VEX.66.0F38.W0 is C4, then ~R ~X ~B 00010, then 0 ~vvvv L 01, the opcode, and ModRM. */
static bool emulate_one(greg_t *saved, uint8_t *state) {
    const uint8_t *code = as_pointer(saved[REG_RIP]);
    if (code[0] != 0xc4 || (code[1] & 0x1f) != 2 || (code[2] & 0x83) != 1 ||
        (code[3] != DOT_BYTES && code[3] != DOT_WORDS))
        return false;
    size_t width = code[2] & 4 ? 2 * HALF : HALF;
    size_t target = (code[4] >> 3 & 7) | (code[1] & 0x80 ? 0 : 8);
    size_t length = 5;
    Ymm a, b = {0}, sums;
    load_register(state, target, &sums);
    load_register(state, ~code[2] >> 3 & 15, &a);
    if (code[4] >> 6 == 3)
        load_register(state, (code[4] & 7) | (code[1] & 0x20 ? 0 : 8), &b);
    else
        memcpy(&b, operand_address(saved, code, &length), width);
    accumulate(code[3], &a, &b, &sums);
    memset(sums.u8 + width, 0, sizeof sums - width);
    store_register(state, target, &sums);
    saved[REG_RIP] += (greg_t)length;
    emulated++;
    return true;
}

static void on_illegal_instruction(int number, siginfo_t *info, void *context) {
    (void)info;
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    uint8_t *state = (uint8_t *)machine->fpregs;
    make_halves_explicit(state);
    if (!emulate_one(machine->gregs, state)) signal(number, SIG_DFL);
    while (emulate_one(machine->gregs, state)) continue; /* a trap costs far more than a product */
}

__attribute__((constructor)) static void start(void) {
    struct sigaction action = {.sa_sigaction = on_illegal_instruction, .sa_flags = SA_SIGINFO};
    sigaction(SIGILL, &action, NULL);
}

__attribute__((destructor)) static void finish(void) {
    printf("emulated %lu instructions\n", emulated);
}

unsigned __real_lowgemm_cpu_features(void);
unsigned __wrap_lowgemm_cpu_features(void);

unsigned __wrap_lowgemm_cpu_features(void) {
    unsigned features = __real_lowgemm_cpu_features() & ~(unsigned)(CPU_AVX512 | CPU_AVX512VNNI);
    return features & CPU_AVX2 ? features | CPU_AVXVNNI : features;
}
