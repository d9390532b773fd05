#include "help.h"

#include <string.h>

#include "base/system.h"

static const char COMMANDS[] =
    "Usage: lowgemm COMMAND [OPTION...]\n"
    "\n"
    "lowgemm makes language models faster on CPUs, inside the programs that you have.\n"
    "\n"
    "  lowgemm run -- llama-server -m model.gguf              turn it on\n"
    "  lowgemm bench --compare -- llama-server -m model.gguf  see your gain\n"
    "\n"
    "run      start llama.cpp, Ollama or whisper.cpp with the plug-in\n"
    "bench    measure a program with it and without, or the kernels alone\n"
    "cache    list or delete the files of packed weights\n"
    "info     show the CPU, the plug-ins, the kernels and the formats\n"
    "check    test the kernels on this CPU\n"
    "verify   test them on every layer of a model\n"
    "\n"
    "`lowgemm help COMMAND` tells more.\n";

static const char RUN[] =
    "Usage: lowgemm run [--cache[=FOLDER]] -- PROGRAM [ARGUMENT...]\n"
    "\n"
    "Starts llama.cpp, Ollama, whisper.cpp or a program built on them with the plug-in.\n"
    "When a model first runs, a line on standard error tells what the plug-in took.\n"
    "\n"
    "  lowgemm run -- llama-server -m model.gguf\n"
    "  lowgemm run -- ollama serve    quit a running Ollama first; OLLAMA_FLASH_ATTENTION=1 helps\n"
    "\n"
    "  --cache  pack a model once into a file, and map that at later starts\n"
    "\n"
    "The arguments, Ctrl-C and the exit status are the program's own.\n"
    "\n"
    "LOWGEMM_LOG        0 silences the plug-in, and 2 adds a profile\n"
    "LOWGEMM_ATTENTION  fp32 or int16; by default the faster on this CPU\n"
    "LOWGEMM_ISA        caps the tier of kernels, named as in `lowgemm info`\n";

static const char BENCH[] =
    "Usage: lowgemm bench --compare [--rounds N] -- PROGRAM [ARGUMENT...]\n"
    "\n"
    "Times a program with the plug-in and without it, in turns. The best of 2 rounds counts.\n"
    "\n"
    "  lowgemm bench --compare -- llama-server -m model.gguf\n"
    "  lowgemm bench --compare -- ollama run MODEL\n"
    "  lowgemm bench --compare -- llama-bench -m model.gguf\n"
    "\n"
    "A server is started on a free loopback port, sent the same prompt each time, and stopped.\n"
    "Any other program is timed as a whole.\n"
    "\n"
    "Usage: lowgemm bench [OPTION...]\n"
    "\n"
    "Measures the kernels' speed and error, beside this machine's limits. A LIST is separated by\n"
    "commas, and one of names may be `all`.\n"
    "\n"
    "  --quick          quantize and multiply one 4-bit layer\n"
    "  --format LIST    default: a few common ones\n"
    "  --mode LIST      default int8\n"
    "  --dtype LIST     of X and Y: f32 (default), f16, bf16\n"
    "  --m LIST         rows of X; default 1,8,512\n"
    "  --n, --k LIST    outputs and inputs; default 4096\n"
    "  --threads LIST   default: 1, and LOWGEMM_THREADS, OMP_NUM_THREADS or else the cores\n"
    "  --rounds N       the best of so many counts; default 9\n"
    "  --cached         up to 16 rows, reuse one matrix instead of reading 256 MB of them\n"
    "  --json           print JSON\n"
    "\n"
    "  --attention      measure attention instead, with these in place of --format to --k:\n"
    "  --mode LIST      fp32 (default), int16\n"
    "  --cache LIST     f32, f16, bf16, f8_e4m3, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, IQ4_NL;\n"
    "                   default f16,Q8_0,Q4_0\n"
    "  --queries LIST, --keys LIST              default 1,256 and 4096\n"
    "  --heads N, --kv-heads N, --head-size N   default 32, 8 and 128\n"
    "\n"
    "  --recurrent      measure recurrent layers instead, for --tokens LIST; default 1,512\n";

static const char CACHE[] =
    "Usage: lowgemm cache [list|clear] [FOLDER]\n"
    "\n"
    "Lists or deletes the files that `lowgemm run --cache` writes. They are only copies, and a\n"
    "model's is written again at its next start.\n"
    "\n"
    "The folder is LOWGEMM_CACHE, or else lowgemm/packed in ~/.cache or in %LOCALAPPDATA%.\n";

static const char INFO[] =
    "Usage: lowgemm info\n"
    "\n"
    "Shows the CPU, the tier of kernels in use, the default thread count, each plug-in's path,\n"
    "the formats, and which kernel serves what.\n";

static const char CHECK[] =
    "Usage: lowgemm check [OPTION...]\n"
    "\n"
    "Tests every tier that this CPU runs against the scalar reference. On a fault the status\n"
    "is 1. A LIST is separated by commas, or is `all`.\n"
    "\n"
    "  --quick          a short run that still enters every kernel\n"
    "  --isa LIST       only these tiers; it fails if one cannot run\n"
    "  --format LIST    only these formats, named as in `lowgemm info`\n"
    "  --mode LIST      only these of int8, int8_row, lut, int16, fp32\n"
    "  --output LIST    only these types of Y: f32, f16, bf16\n"
    "  --attention      only attention, which --format and --mode leave out\n"
    "  --recurrent      likewise only recurrent layers\n";

static const char VERIFY[] =
    "Usage: lowgemm verify MODEL\n"
    "\n"
    "Checks every quantized layer of a GGUF or ONNX file, or of a checkpoint's folder. It comes\n"
    "with the Python package, where `lowgemm verify --help` lists its options.\n";

const char *help_page(const char *command) {
    static const struct {
        const char *name, *text;
    } pages[] = {{"run", RUN},     {"bench", BENCH},   {"cache", CACHE},  {"info", INFO},
                 {"check", CHECK}, {"verify", VERIFY}, {"help", COMMANDS}};
    if (!command) return COMMANDS;
    for (size_t i = 0; i < COUNT(pages); i++)
        if (!strcmp(command, pages[i].name)) return pages[i].text;
    return NULL;
}
