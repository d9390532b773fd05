#include <stdio.h>
#include <string.h>

#include "base/system.h"
#include "help.h"
#include "options/options.h"
#include "run/system.h"

static int use_plug_in(Options *options) {
#ifdef STARTS_PROGRAMS
    if (!options->program) return run_cache(options);
    return options->compare ? compare_program(options) : run_program(options);
#else
    die("the llama.cpp plug-in needs Linux or Windows, so it %s%s",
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

static _Noreturn void refuse_command(const char *name) {
    die("the commands are run, bench, cache, info, check, verify and help, not \"%s\"", name);
}

static int print_help(const char *command) {
    const char *page = help_page(command && *command != '-' ? command : NULL);
    if (!page) refuse_command(command);
    return fputs(page, stdout) < 0;
}

static int run(int count, char **arguments) {
    if (!strcmp(*arguments, "help")) return print_help(arguments[1]);
    char **program = program_among(*arguments, arguments + 1);
    for (int i = 0; i < count && arguments + i != program; i++)
        if (!strcmp(arguments[i], "--help") || !strcmp(arguments[i], "-h"))
            return print_help(arguments[i == 0]);
    if (!strcmp(*arguments, "--version")) return printf("lowgemm %s\n", lowgemm_version()) < 0;
    if (!strcmp(*arguments, "verify")) refuse_verify();
    for (size_t i = 0; i < COUNT(commands); i++)
        if (!strcmp(*arguments, commands[i].name)) {
            static Options options;
            parse_options(*arguments, arguments + 1, &options);
            return commands[i].run(&options);
        }
    refuse_command(*arguments);
}

#ifndef __MINGW32__
#define command_main main
#endif

int command_main(int argc, char **argv) {
    if (argc < 2) {
        fputs(help_page(NULL), stderr);
        return 2;
    }
    int status = run(argc - 1, argv + 1);
    if (fflush(stdout) || ferror(stdout)) die("could not write the output");
    return status;
}
