#include "report/profile.h"

#include <stdio.h>
#include <stdlib.h>

#include "os/threads.h"

enum { MOST_KINDS = 256, NAME_BYTES = 48 };

/* With copies of the names, since the host may be gone at exit. */
typedef struct {
    const void *key;
    int type;
    char name[NAME_BYTES];
    bool is_ours;
    size_t steps;
    int64_t nanoseconds;
} Kind;

static Mutex mutex = UNLOCKED;
static Kind kinds[MOST_KINDS];
static size_t kind_count;

/* The host's products are told apart by the type of their matrix. */
void profile_step(const Step *step, int64_t nanoseconds) {
    const ggml_tensor *op = step->nodes[0];
    const bool is_ours = step->operation && !step->operation->uses_hosts_kernels;
    const char *name = is_ours ? step->operation->name : ggml.op_desc(op);
    const int type = !is_ours && is_product(op) ? op->src[0]->type : -1;
    lock(&mutex);
    Kind *kind = kinds;
    while (kind < kinds + kind_count && (kind->key != name || kind->type != type)) kind++;
    if (kind == kinds + kind_count && kind_count < MOST_KINDS) {
        kinds[kind_count++] = (Kind){.key = name, .type = type, .is_ours = is_ours};
        snprintf(kind->name, sizeof kind->name, type < 0 ? "%s" : "%s %s", name,
                 type < 0 ? "" : ggml.type_name(type));
    }
    if (kind < kinds + kind_count) {
        kind->steps++;
        kind->nanoseconds += nanoseconds;
    }
    unlock(&mutex);
}

static int by_time(const void *a, const void *b) {
    const int64_t first = ((const Kind *)a)->nanoseconds, second = ((const Kind *)b)->nanoseconds;
    return (first < second) - (first > second);
}

__attribute__((destructor)) static void say_profile(void) {
    if (!try_lock(&mutex)) return;
    qsort(kinds, kind_count, sizeof *kinds, by_time);
    double all = 0, ours = 0;
    for (const Kind *kind = kinds; kind < kinds + kind_count; kind++) {
        all += (double)kind->nanoseconds;
        ours += kind->is_ours ? (double)kind->nanoseconds : 0;
    }
    if (all > 0)
        say("profile of %.3f s in graphs, %.1f%% in our kernels:", all / NANOSECONDS,
            100 * ours / all);
    for (const Kind *kind = kinds; all > 0 && kind < kinds + kind_count; kind++)
        say("%6.1f%% %10.2f ms %9zu times  %-4s  %s", 100 * (double)kind->nanoseconds / all,
            1e3 * (double)kind->nanoseconds / NANOSECONDS, kind->steps,
            kind->is_ours ? "ours" : "host", kind->name);
    unlock(&mutex);
}

void print_plan(const Step *steps, size_t count, size_t barriers) {
    say("plan of %zu steps and %zu barriers:", count, barriers);
    for (const Step *step = steps; step < steps + count; step++) {
        char nodes[MESSAGE_BYTES] = "";
        for (size_t i = 0, used = 0; i < step->count && used < sizeof nodes; i++)
            if (step->members[i].role != BYSTANDER && !does_nothing(step->nodes[i]))
                used += snprintf(nodes + used, sizeof nodes - used, " %s#%d",
                                 ggml.op_desc(step->nodes[i]), step->members[i].index);
        say("  %zu %s:%s", step->operation ? step->stages : 1,
            step->operation ? step->operation->name : "host", nodes);
    }
}
