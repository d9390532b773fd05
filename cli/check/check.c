/* `lowgemm check`: runs the parts that the options ask for, and adds up their cases. */
#include "check/check.h"

#include <stdio.h>

#include "base/system.h"
#include "inspect.h"

bool takes_tier(const Options *options, size_t index, size_t cases, Tally *tally) {
    if (!selects(&options->tiers, index)) return false;
    const bool runnable = lowgemm_tier_info(lowgemm_tier_at(index)).runnable;
    tally->skipped += runnable ? 0 : cases;
    return runnable;
}

void record_case(Tally *tally, bool passed, const char *who, const char *doing,
                 const char *failure) {
    tally->passed += passed;
    if (!passed && ++tally->failed <= MOST_REPORTS)
        printf("FAILED %s: %s: %s\n", who, doing, failure);
}

static void add_tally(Tally *all, Tally part) {
    *all =
        (Tally){all->passed + part.passed, all->failed + part.failed, all->skipped + part.skipped};
}

static void require_tiers(const List *wanted) {
    if (lowgemm_tier_at(MOST_TIERS)) die("check has no room for so many tiers");
    for (size_t i = 0; i < wanted->count; i++) {
        const TierInfo info = lowgemm_tier_info(lowgemm_tier_at(wanted->items[i]));
        if (!info.runnable)
            die("%s %s", info.name, info.built ? "cannot run on this CPU" : "was not built");
    }
}

int run_check(Options *options) {
    const char *in_use;
    require(lowgemm_isa(&in_use));
    printf("lowgemm %s on %s, which uses %s\n", lowgemm_version(), cpu_name(), in_use);
    fflush(stdout);

    require_tiers(&options->tiers);
    const bool is_narrowed = options->formats.count || options->modes.count;
    Tally all = {0};
    const bool has_no_topic = !options->attention && !options->recurrent;
    if (has_no_topic) add_tally(&all, check_products(options));
    if (has_no_topic && !is_narrowed) add_tally(&all, check_floats(options));
    if (has_no_topic && !is_narrowed) add_tally(&all, check_experts(options));
    if (!options->recurrent && !is_narrowed) add_tally(&all, check_attention(options));
    if (!options->attention && !is_narrowed) add_tally(&all, check_recurrent(options));
    printf("%zu passed, %zu failed, %zu skipped\n", all.passed, all.failed, all.skipped);
    return all.failed > 0;
}
