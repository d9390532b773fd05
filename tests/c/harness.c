#include "harness.h"

#include <fnmatch.h>
#include <setjmp.h>
#include <sys/wait.h>
#include <unistd.h>

/* ---- Asserting ---- */

static char current_case[256];
static const char *current_test;
static const Tier *current_tier;

typedef enum { PASSED, FAILED, SKIPPED, OUTCOMES } Outcome;

/* Null on other threads and in children, which have no runner to return to. */
static _Thread_local jmp_buf *runner;

static _Noreturn void end_test(Outcome outcome) {
    if (!runner) abort();
    longjmp(*runner, (int)outcome);
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(current_case, sizeof current_case, format, arguments);
    va_end(arguments);
}

void fail_at(const char *file, int line, const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    printf("%s:%d: %s [%s]\n", file, line, message, current_case);
    end_test(FAILED);
}

void skip_because(const char *reason) {
    printf("Skipped %s: %s\n", current_test, reason);
    end_test(SKIPPED);
}

void expect_equal_at(const char *file, int line, const char *what, intmax_t value,
                     intmax_t expected) {
    if (value != expected) fail_at(file, line, "%s is %jd, not %jd", what, value, expected);
}

void expect_in_range_at(const char *file, int line, const char *what, uintmax_t value,
                        uintmax_t least, uintmax_t most) {
    if (value < least || value > most)
        fail_at(file, line, "%s is %ju, not from %ju to %ju", what, value, least, most);
}

void expect_text_at(const char *file, int line, const char *what, const char *text,
                    const char *expected) {
    if (!text || strcmp(text, expected) != 0)
        fail_at(file, line, "%s is \"%s\", not \"%s\"", what, text ? text : "(null)", expected);
}

/* Replaces the message with one that no other test looks for. */
void forget_error(void) {
    lowgemm_isa(NULL);
}

bool same_bytes(const void *a, const void *b, size_t bytes) {
    return memcmp(a, b, bytes) == 0;
}

bool is_poison(const void *data, size_t bytes) {
    const unsigned char *first = data;
    return !bytes || (*first == POISON && memcmp(first, first + 1, bytes - 1) == 0);
}

void in_child(void (*body)(const void *), const void *argument) {
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        runner = NULL;
        alarm(600);
        body(argument);
        _exit(0);
    }
    int status = 0;
    expect(child > 0 && waitpid(child, &status, 0) == child, "could not run a child");
    expect(status == 0, "the child ended with wait status %#x", (unsigned)status);
}

/* ---- Memory ---- */

/* libomp loses a little of its own memory whenever a team grows. */
const char *__lsan_default_suppressions(void) {
    return "leak:libomp.so";
}

static struct {
    Guarded region;
    lowgemm_weights *weights;
} slots[1024];
static size_t slots_used;

static size_t take_slot(void) {
    expect(slots_used < COUNT(slots), "too many buffers: release some");
    return slots_used++;
}

void *buffer(size_t bytes) {
    return memset(guarded_place(&slots[take_slot()].region, bytes, true), POISON, bytes);
}

void *copy_of(const void *data, size_t bytes) {
    return memcpy(buffer(bytes), data, bytes);
}

float *floats(size_t count, float value) {
    float *values = buffer(count * sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = value;
    return values;
}

lowgemm_weights *keep(lowgemm_weights *weights) {
    return slots[take_slot()].weights = weights;
}

size_t mark(void) {
    return slots_used;
}

void release(size_t mark) {
    for (; slots_used > mark; slots_used--) {
        lowgemm_free(slots[slots_used - 1].weights);
        slots[slots_used - 1].weights = NULL;
    }
}

/* ---- Running ---- */

typedef struct {
    const char *name;
    void (*body)(void);
} Test;

typedef struct {
    Test tests[64];
    size_t count;
} Group;

static Group once, per_tier;
Random seeded;

bool is_slow(void) {
    return SANITIZED || current_tier == lowgemm_tier_at(0);
}

static size_t turn, tiers_run;

bool is_left_to_the_plain_build(void) {
    return SANITIZED && turn++ % 6 != 0;
}

void add_test(const char *name, void (*body)(void), bool on_each_tier) {
    Group *group = on_each_tier ? &per_tier : &once;
    if (group->count == COUNT(group->tests)) die("too many tests in one file");
    group->tests[group->count++] = (Test){name, body};
}

static Outcome outcome_of(const Test *test) {
    static jmp_buf start;
    current_test = test->name;
    current_case[0] = '\0';
    seeded = (Random){0};
    turn = hash_bytes(HASH_START, current_test, strlen(current_test)) % 6 + tiers_run;
    runner = &start;
    switch (setjmp(start)) {
    case 0: test->body(); return PASSED;
    case SKIPPED: return SKIPPED;
    default: return FAILED;
    }
}

static void run_group(const Group *group, size_t tally[OUTCOMES]) {
    const char *filter = getenv("TEST_FILTER");
    for (const Test *test = group->tests; test < group->tests + group->count; test++) {
        if (filter && *filter && fnmatch(filter, test->name, 0) != 0) continue;
        printf("Running %s\n", test->name);
        Outcome outcome = outcome_of(test);
        runner = NULL;
        release(0);
        if (outcome == FAILED) printf("FAILED %s\n", test->name);
        tally[outcome]++;
    }
}

/* CTest counts the file as skipped, since the filter may be meant for another. */
enum { NONE_MATCHED = 77 };

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0); /* so that the last line before a crash names its test */
    explain_faults(current_case);
    size_t tally[OUTCOMES] = {0};
    run_group(&once, tally);
    for (size_t i = 0; per_tier.count && (current_tier = lowgemm_tier_at(i)); i++) {
        TierInfo info = lowgemm_tier_info(current_tier);
        if (!info.runnable) {
            printf("Skipped tier %s: %s\n", info.name,
                   info.built ? "this CPU cannot run it" : "not in this build");
            continue;
        }
        printf("On tier %s:\n", info.name);
        lowgemm_force_tier(current_tier);
        run_group(&per_tier, tally);
        tiers_run++;
    }
    printf("%zu passed, %zu failed, %zu skipped\n", tally[PASSED], tally[FAILED], tally[SKIPPED]);
    if (tally[PASSED] + tally[FAILED] + tally[SKIPPED] == 0) {
        printf("No test here matches TEST_FILTER\n");
        return NONE_MATCHED;
    }
    return tally[FAILED] != 0;
}
