/* Preloaded, this hides everything above AVX2 from CPUID, so that a peer which picks its kernels at
 * run time picks those that the AVX2 targets were set against. Linux on x86-64 only. */
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

typedef struct {
    unsigned a, b, c, d;
} Features;

/* Leaf 7's first two subleaves: AVX-512 and AMX; then AVX-VNNI and all that came after it. */
static const Features HIDDEN[2] = {{0, 0xdc230000, 0x00005842, 0x03c0010c}, {~0U, 0, 0, ~0U}};
enum { LEAF = 7, AVX512F = 1 << 16, AVX_VNNI = 1 << 4 };

static void allow_cpuid(bool allowed) {
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed);
}

static Features ask(unsigned leaf, unsigned subleaf) {
    Features f;
    __cpuid_count(leaf, subleaf, f.a, f.b, f.c, f.d);
    return f;
}

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const uint8_t *code = (const uint8_t *)registers[REG_RIP]; /* NOLINT(*-no-int-to-ptr) */
    if (info->si_code != SI_KERNEL || code[0] != 0x0f || code[1] != 0xa2) {
        (void)signal(number, SIG_DFL); /* a real fault, which now happens again */
        return;
    }
    unsigned leaf = (unsigned)registers[REG_RAX], subleaf = (unsigned)registers[REG_RCX];
    allow_cpuid(true);
    Features f = ask(leaf, subleaf), hidden = {0};
    allow_cpuid(false);
    if (leaf == LEAF && subleaf < 2) hidden = HIDDEN[subleaf];
    registers[REG_RAX] = f.a & ~hidden.a;
    registers[REG_RBX] = f.b & ~hidden.b;
    registers[REG_RCX] = f.c & ~hidden.c;
    registers[REG_RDX] = f.d & ~hidden.d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void trap_cpuid(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
    allow_cpuid(false);
}

/* 0 where the CPU has more and cannot trap CPUID. An int, which is what ctypes expects. */
int shows_at_most_avx2(void) {
    return !(ask(LEAF, 0).b & AVX512F) && !(ask(LEAF, 1).a & AVX_VNNI);
}
