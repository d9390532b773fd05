#include <stdio.h>
#include <string.h>

#include "base/system.h"
#include "options/options.h"

static const char usage[] =
    "Usage: lowgemm COMMAND [OPTION...]\n"
    "\n"
    "run [--cache[=FOLDER]] -- PROGRAM [ARGUMENT...]\n"
    "        run llama.cpp, Ollama, whisper.cpp or a program built on them with the plug-in\n"
    "  --cache          pack a model once into a file, and map that at later starts\n"
    "cache [list|clear] [FOLDER]\n"
    "        list or delete those files; default LOWGEMM_CACHE, or ~/.cache/lowgemm/packed\n"
    "info    the CPU, the plug-ins, the kernel tiers, the formats, and which kernel serves what\n"
    "verify MODEL\n"
    "        check every quantized layer of a GGUF or ONNX file, or of a checkpoint's folder\n"
    "check   test every tier that this CPU runs against the scalar reference\n"
    "  --quick          a short run that still enters every kernel\n"
    "  --isa LIST       only these tiers; it fails if one cannot run\n"
    "  --format LIST    only these formats, named as in `lowgemm info`\n"
    "  --mode LIST      only these of int8, int8_row, lut, int16, fp32\n"
    "  --output LIST    only these types of Y: f32, f16, bf16\n"
    "  --attention      only attention, which --format and --mode leave out\n"
    "  --recurrent      likewise only recurrent layers\n"
    "bench   measure speed and error, beside this machine's limits\n"
    "  --quick          quantize and multiply one 4-bit layer\n"
    "  --format LIST    default: a few common ones\n"
    "  --mode LIST      default int8\n"
    "  --dtype LIST     of X and Y: f32 (default), f16, bf16\n"
    "  --m LIST         rows of X; default 1,8,512\n"
    "  --n, --k LIST    outputs and inputs; default 4096\n"
    "  --threads LIST   default: 1, and the default count\n"
    "  --rounds N       the best of so many counts; default 9\n"
    "  --cached         up to 16 rows, reuse one matrix instead of reading 256 MB of them\n"
    "  --json           print JSON\n"
    "  --attention      measure attention instead, with these in place of --format to --k:\n"
    "  --mode LIST      default fp32,int16\n"
    "  --cache LIST     f32, f16, bf16, f8_e4m3, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, IQ4_NL;\n"
    "                   default f16,Q8_0,Q4_0\n"
    "  --queries LIST, --keys LIST              default 1,256 and 4096\n"
    "  --heads N, --kv-heads N, --head-size N   default 32, 8 and 128\n"
    "  --recurrent      measure recurrent layers instead, for --tokens LIST; default 1,512\n"
    "bench --compare [--rounds N] -- PROGRAM [ARGUMENT...]\n"
    "        time llama-bench or another program with the plug-in and without; default 2 rounds\n"
    "\n"
    "A LIST is separated by commas; a list of names may be `all`.\n"
    "LOWGEMM_ISA caps the tier. LOWGEMM_THREADS, or else OMP_NUM_THREADS, sets the default\n"
    "thread count. LOWGEMM_LOG=0 silences the plug-in, and 2 adds a profile.\n";

static int use_plug_in(Options *options) {
#ifdef __linux__
    if (!options->program) return run_cache(options);
    return options->compare ? compare_program(options) : run_program(options);
#else
    die("the llama.cpp plug-in needs Linux, so it %s%s",
        options->program ? "cannot serve " : "has no cache here",
        options->program ? *options->program : "");
#endif
}

static int bench(Options *options) {
    return options->compare ? use_plug_in(options) : run_bench(options);
}

/* The command that pip installs takes `verify` itself, and passes the others on to this one. */
static _Noreturn void refuse_verify(void) {
    die("verify reads model files with Python, so use the `lowgemm` that "
        "`pip install '.[verify]'` gives, or `make verify MODEL=...`");
}

static const struct {
    const char *name;
    int (*run)(Options *);
} commands[] = {{"info", run_info},
                {"check", run_check},
                {"bench", bench},
                {"run", use_plug_in},
                {"cache", use_plug_in}};

static int run(int count, char **arguments) {
    char **program = program_among(*arguments, arguments + 1);
    for (int i = 0; i < count && arguments + i != program; i++)
        if (!strcmp(arguments[i], "--help") || !strcmp(arguments[i], "-h"))
            return fputs(usage, stdout) < 0;
    if (!strcmp(*arguments, "--version")) return printf("lowgemm %s\n", lowgemm_version()) < 0;
    if (!strcmp(*arguments, "verify")) refuse_verify();
    for (size_t i = 0; i < COUNT(commands); i++)
        if (!strcmp(*arguments, commands[i].name)) {
            static Options options;
            parse_options(*arguments, arguments + 1, &options);
            return commands[i].run(&options);
        }
    die("the commands are info, check, bench, run, cache and verify, not \"%s\"", *arguments);
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fputs(usage, stderr);
        return 2;
    }
    int status = run(argc - 1, argv + 1);
    if (fflush(stdout) || ferror(stdout)) die("could not write the output");
    return status;
}
