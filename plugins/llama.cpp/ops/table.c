#include "ops/table.h"

#include <stdatomic.h>

/* Earlier rows choose first. */
static const Operation *const TABLE[] = {
    &PARKED_RESULT, &GATED_PRODUCTS, &FLOAT_PRODUCT, &DENSE_PRODUCTS, &ROUTED_PRODUCT,
    &LOOKUP,        &ATTENTION,      &DEFERRED_ROWS, &RECURRENCE,     &JOINED_CONVOLUTION,
    &CONVOLUTION,   &ACTIVATION,     &WEIGHTING,     &NARROWING,      &SMALL_NODES,
};

enum { MOST_OPERATIONS = 256, IS_KNOWN = 1 << COUNT(TABLE) };

static bool has_word(const char *words, const char *word) {
    const size_t length = strlen(word);
    for (const char *at = words; length && (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && (at[length] == ' ' || !at[length])) return true;
    return false;
}

/* A bit for each row. So a name that the host lacks is never asked for. */
static unsigned rows_for(int op) {
    static atomic_uint known[MOST_OPERATIONS];
    if (op < 0 || op >= MOST_OPERATIONS) return 0;
    unsigned rows = known[op];
    if (rows) return rows;
    for (size_t i = 0; i < COUNT(TABLE); i++)
        if (has_word(TABLE[i]->first_nodes, ggml.op_name(op))) rows |= 1U << i;
    known[op] = rows | IS_KNOWN;
    return rows;
}

const Operation *match_table(Cursor *cursor, Step *step) {
    const unsigned rows = rows_for(node_at(cursor, cursor->at)->op);
    for (size_t i = 0; i < COUNT(TABLE); i++) {
        if ((rows >> i & 1) && TABLE[i]->match(cursor, step)) return TABLE[i];
        *step = (Step){.nodes = step->nodes, .members = step->members};
    }
    return NULL;
}
