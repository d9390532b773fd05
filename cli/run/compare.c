/* `lowgemm bench --compare`: a program of the user's, in turns with the plug-in and without it. */
#include "options/options.h"
#include "run/programs.h"
#include "run/servers.h"
#include "run/text.h"

static const char PREFIX[] = "lowgemm: ";
enum { SHOWN_BYTES = 3000, SHOWN_LETTERS = 50 };

typedef struct {
    char *path, **words;
    bool is_served, shows_progress;
} Program;

/* The best of the runs so far, with the plug-in or without. */
typedef struct {
    bool has_plug_in;
    Outcome best;
} Side;

static FILE *new_log(void) {
    FILE *file = temporary_file();
    if (!file) die("could not make a temporary file: %s", last_error());
    return file;
}

static Outcome try_program(const Program *program, bool has_plug_in, FILE *errors) {
    withdraw_plug_in();
    if (has_plug_in) offer_plug_in();
    if (program->is_served) return try_server(program->path, program->words, errors);
    FILE *output = new_log();
    const double start = seconds_now();
    start_child(program->path, program->words, output, errors);
    child_ends(-1);
    Outcome outcome = {.seconds = seconds_now() - start};
    if (!stop_child()) outcome.failure = copy_text("");
    outcome.count = read_bench_table(output, &outcome.results);
    fclose(output);
    return outcome;
}

static void show_end(FILE *errors) {
    if (fseek(errors, -SHOWN_BYTES, SEEK_END))
        rewind(errors);
    else
        for (int byte = 0; byte != EOF && byte != '\n';) byte = getc(errors);
    for (int byte; (byte = getc(errors)) != EOF;) putc(byte, stderr);
}

/* Before the plug-in gets the blame, the program has a run without it. */
static _Noreturn void explain_failure(const Program *program, bool had_plug_in, char *failure,
                                      FILE *errors) {
    const char *how = had_plug_in ? "with the plug-in, but runs without it" : "without the plug-in";
    if (had_plug_in) {
        FILE *own_errors = new_log();
        char *own_failure = try_program(program, false, own_errors).failure;
        if (own_failure)
            failure = own_failure, errors = own_errors, how = "on its own, without the plug-in too";
    }
    show_end(errors);
    const bool lacks_model = is_ollama(program->path) && strstr(failure, "not found");
    die("%s failed %s%s%.500s%s", *program->words, how, *failure ? ": " : "", failure,
        lacks_model
            ? "; a service keeps its models in a folder of its own, which OLLAMA_MODELS can name"
            : "");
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

static void free_outcome(const Outcome *outcome) {
    free(outcome->results);
    free(outcome->answer);
}

static void keep_best(Outcome *best, Outcome latest) {
    if (best->seconds == 0) {
        *best = latest;
        return;
    }
    if (latest.count != best->count)
        die("the program printed %zu results, and then %zu", best->count, latest.count);
    if (latest.seconds < best->seconds) best->seconds = latest.seconds;
    for (size_t i = 0; i < latest.count; i++)
        if (latest.results[i].speed > best->results[i].speed)
            best->results[i].speed = latest.results[i].speed;
    free_outcome(&latest);
}

static void run_side(Side *side, const Program *program, size_t round, size_t rounds) {
    if (program->shows_progress)
        fprintf(stderr, "Round %zu of %zu, %s the plug-in\n", round + 1, rounds,
                side->has_plug_in ? "with" : "without");
    FILE *errors = new_log();
    const Outcome outcome = try_program(program, side->has_plug_in, errors);
    if (outcome.failure) explain_failure(program, side->has_plug_in, outcome.failure, errors);
    const bool ran = read_messages(errors, round == 0);
    if (side->has_plug_in && !ran) die("the plug-in ran no model in %s", *program->words);
    if (ran && !side->has_plug_in)
        die("the plug-in is on without being asked; take it out of the program");
    keep_best(&side->best, outcome);
    fclose(errors);
}

static void print_answers(const char *without, const char *with) {
    size_t same = 0;
    while (with[same] && with[same] == without[same]) same++;
    if (with[same] == without[same]) {
        puts("The answers are the same.");
        return;
    }
    printf(
        "The answers part after %zu characters, as they do where rounding tips a close choice:\n",
        same);
    const size_t start = left_of(same, SHOWN_LETTERS / 2);
    printf("  without  %.*s\n  with     %.*s\n", SHOWN_LETTERS, without + start, SHOWN_LETTERS,
           with + start);
}

static void print_comparison(const Outcome *without, const Outcome *with) {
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
    if (with->answer) print_answers(without->answer, with->answer);
}

int compare_program(Options *options) {
    default_to(options, &options->rounds, "2");
    Program program = {.path = find_program(*options->program), .words = options->program};
    if (is_static_build(program.path)) die(STATIC_BUILD_REASON);
    program.is_served = is_served(program.path, program.words);
    program.shows_progress = program.is_served || are_errors_on_a_terminal();
    set_variable("LOWGEMM_LOG", NULL); /* its line is our proof */
    Side with = {.has_plug_in = true}, without = {0};
    const size_t rounds = options->rounds.items[0];
    for (size_t round = 0; round < rounds; round++) {
        run_side(&with, &program, round, rounds);
        run_side(&without, &program, round, rounds);
    }
    print_comparison(&without.best, &with.best);
    free_outcome(&with.best);
    free_outcome(&without.best);
    free(program.path);
    return 0;
}
