/* `lowgemm bench --compare`: a program of the user's, in turns with the plug-in and without it. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/system.h"
#include "options/options.h"
#include "os/launch.h"
#include "run/llama_table.h"
#include "run/programs.h"

static const char PREFIX[] = "lowgemm: ";

/* The best of the runs so far, with the plug-in or without. */
typedef struct {
    bool has_plug_in;
    double seconds;
    Result *results;
    size_t count;
} Side;

static bool run_captured(const char *path, char **program, bool has_plug_in, FILE *output,
                         FILE *errors) {
    fflush(NULL);
    const pid_t child = fork();
    if (child < 0) die("could not start a process: %s", strerror(errno));
    if (child == 0) {
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        dup2(fileno(output), STDOUT_FILENO);
        dup2(fileno(errors), STDERR_FILENO);
        unsetenv("LOWGEMM_LOG"); /* its line is our proof */
        if (has_plug_in) offer_plug_in();
        become(path, program);
    }
    int status = 0;
    return waitpid(child, &status, 0) == child && WIFEXITED(status) && !WEXITSTATUS(status);
}

static void show_all(FILE *errors) {
    rewind(errors);
    for (int byte; (byte = getc(errors)) != EOF;) putc(byte, stderr);
}

/* Returns whether the plug-in said that it ran. */
static bool read_messages(FILE *errors, bool show) {
    rewind(errors);
    bool ran = false;
    for (char line[4096]; fgets(line, sizeof line, errors);) {
        const char *message = strstr(line, PREFIX);
        if (message && show) fputs(message, stderr);
        ran |= message && strstr(message, " kernels took ");
    }
    return ran;
}

static void keep_best(Side *side, double seconds, FILE *output) {
    Result *results;
    const size_t count = read_bench_table(output, &results);
    if (!side->seconds) {
        *side = (Side){side->has_plug_in, seconds, results, count};
        return;
    }
    if (count != side->count)
        die("the program printed %zu results, and then %zu", side->count, count);
    if (seconds < side->seconds) side->seconds = seconds;
    for (size_t i = 0; i < count; i++)
        if (results[i].speed > side->results[i].speed) side->results[i].speed = results[i].speed;
    free(results);
}

static void run_side(Side *side, const char *path, char **program) {
    FILE *output = tmpfile(), *errors = tmpfile();
    if (!output || !errors) die("could not make a temporary file: %s", strerror(errno));
    const double start = seconds_now();
    if (!run_captured(path, program, side->has_plug_in, output, errors)) {
        show_all(errors);
        die("%s failed %s the plug-in", *program, side->has_plug_in ? "with" : "without");
    }
    const double seconds = seconds_now() - start;
    const bool ran = read_messages(errors, !side->seconds);
    if (side->has_plug_in && !ran) die("the plug-in ran no model in %s", *program);
    if (ran && !side->has_plug_in)
        die("the plug-in is on without being asked; take it out of LD_PRELOAD, GGML_BACKEND_PATH "
            "and the program");
    keep_best(side, seconds, output);
    fclose(output);
    fclose(errors);
}

static void print_comparison(const Side *without, const Side *with) {
    if (with->count != without->count)
        die("the program printed %zu results with the plug-in, and %zu without", with->count,
            without->count);
    const char *title = with->count ? "tokens/s" : "seconds";
    size_t width = strlen("whole run");
    for (size_t i = 0; i < with->count; i++)
        if (strlen(with->results[i].label) > width) width = strlen(with->results[i].label);
    printf("%-*s %10s %10s %8s\n", (int)width, title, "without", "with", "gain");
    for (size_t i = 0; i < with->count; i++) {
        const double before = without->results[i].speed, after = with->results[i].speed;
        printf("%-*s %10.2f %10.2f %7.2fx\n", (int)width, with->results[i].label, before, after,
               after / before);
    }
    if (!with->count)
        printf("%-*s %10.2f %10.2f %7.2fx\n", (int)width, "whole run", without->seconds,
               with->seconds, without->seconds / with->seconds);
}

int compare_program(Options *options) {
    default_to(options, &options->rounds, "2");
    char *path = find_program(*options->program);
    if (is_static_build(path)) die(STATIC_BUILD_REASON);
    Side with = {.has_plug_in = true}, without = {0};
    for (size_t round = 0; round < options->rounds.items[0]; round++) {
        run_side(&with, path, options->program);
        run_side(&without, path, options->program);
    }
    print_comparison(&without, &with);
    free(with.results);
    free(without.results);
    free(path);
    return 0;
}
