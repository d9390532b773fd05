#include "harness.h"

#include <sys/wait.h>
#include <unistd.h>

/* ---- Asserting ---- */

static char current_case[256];
static const char *current_test;
static const Tier *current_tier;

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
    print_error("%s:%d: %s [%s]\n", file, line, message, current_case);
    _fail(file, line);
    abort();
}

void skip_because(const char *reason) {
    print_message("Skipped %s: %s\n", current_test, reason);
    skip();
    abort();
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
        setenv("CMOCKA_TEST_ABORT", "1", 1);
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
    struct CMUnitTest tests[64];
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

static int set_up(void **state) {
    current_test = ((const struct CMUnitTest *)*state)->name;
    current_case[0] = '\0';
    seeded = (Random){0};
    turn = hash_bytes(HASH_START, current_test, strlen(current_test)) % 6 + tiers_run;
    return 0;
}

static int tear_down(void **state __attribute__((unused))) {
    release(0);
    return 0;
}

void add_test(const char *name, CMUnitTestFunction function, bool on_each_tier) {
    Group *group = on_each_tier ? &per_tier : &once;
    if (group->count == COUNT(group->tests)) die("too many tests in one file");
    struct CMUnitTest *test = &group->tests[group->count++];
    *test = (struct CMUnitTest){name, function, set_up, tear_down, test};
}

static bool fails(const char *name, const Group *group) {
    return group->count && _cmocka_run_group_tests(name, group->tests, group->count, NULL, NULL);
}

int main(void) {
    cmocka_set_test_filter(getenv("TEST_FILTER"));
    bool failed = fails("once", &once);
    for (size_t i = 0; per_tier.count && (current_tier = lowgemm_tier_at(i)); i++) {
        TierInfo info = lowgemm_tier_info(current_tier);
        if (!info.runnable) {
            print_message("Skipped tier %s: %s\n", info.name,
                          info.built ? "this CPU cannot run it" : "not in this build");
            continue;
        }
        print_message("On tier %s:\n", info.name);
        lowgemm_force_tier(current_tier);
        failed |= fails(info.name, &per_tier);
        tiers_run++;
    }
    return failed;
}
