#include "report/tally.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "host/host.h"

/* Below this share, the line explains the rest. */
enum { USUAL_PERCENT = 95 };

typedef struct {
    char text[MESSAGE_BYTES];
} Line;

PRINTS(2) static void append(Line *line, const char *format, ...) {
    const size_t used = strlen(line->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line->text + used, sizeof line->text - used, format, arguments);
    va_end(arguments);
}

static int percent(size_t taken, size_t left) {
    return taken ? (int)(100.0 * (double)taken / (double)(taken + left) + 0.5) : 0;
}

static void explain_weights(Line *line, const Tally *tally, const char *gpu) {
    if (*tally->other_type && tally->other_bytes >= tally->unoffered_bytes && !gpu)
        append(line, "; %s weights stay with the host: use a file of a type in `lowgemm info`",
               tally->other_type);
    else if (tally->has_other_uses)
        append(line, "; the model uses the rest in ways that only the host has");
    else if (gpu && !strncmp(gpu, "RPC", strlen("RPC")))
        append(line, "; start the RPC workers with `lowgemm run` for the layers that they have");
    else if (gpu)
        append(line, "; with %s in use, only --no-host gives us the layers that stay on the CPU",
               gpu);
    else if (!tally->unoffered_bytes)
        append(line, "; the model's layers run on a GPU, or on another backend than the CPU's");
    else if (host.kind == OLLAMA)
        append(line, "; in Ollama we get the weights only without a GPU");
    else
        append(line, "; the host did not offer the weights: drop --no-repack, --repack 0 and -ot");
}

void say_tally(const Tally *tally) {
    const char *tier = "", *gpu = *tally->gpu ? tally->gpu : NULL;
    const char *matrix_unit = *tally->matrix_unit ? tally->matrix_unit : NULL;
    lowgemm_isa(&tier);
    const int share = percent(tally->taken_bytes, tally->unoffered_bytes + tally->other_bytes);
    Line line = {""};
    if (tally->tensors)
        append(&line, "%zu tensors, %.2f MiB (%d%% of the weights%s)", tally->tensors,
               mebibytes(tally->taken_bytes), share,
               matrix_unit ? " left to us"
               : gpu       ? " on the CPU"
                           : "");
    else
        append(&line, "0%% of the weights");
    const bool is_unfused =
        tally->attention_left && tally->attention_products == tally->attention_left;
    if (is_unfused && !tally->attention_taken)
        append(&line, " and attention's products");
    else if (tally->attention_taken || tally->attention_left)
        append(&line, " and %d%% of attention",
               percent(tally->attention_taken, tally->attention_left));
    else
        append(&line, " and saw no attention");

    if (matrix_unit)
        append(&line, "; the host's %s kernels choose first, unless LOWGEMM_FIRST=1", matrix_unit);
    if (*tally->remark.text) append(&line, "; %s", tally->remark.text);
    if (share < USUAL_PERCENT && !tally->remark.explains_what_is_left &&
        (!matrix_unit || tally->unoffered_bytes || *tally->other_type))
        explain_weights(&line, tally, gpu);
    if (tally->attention_left)
        append(&line, "; %s stays with the host: %s", is_unfused ? "its softmax" : "attention",
               tally->attention_reason);
    if (2 * tally->float_bytes > tally->taken_bytes + tally->unoffered_bytes + tally->other_bytes)
        append(&line, "; these are floats, and Q8_0 is faster: `%s`", tally->how_to_quantize);
    say("%s kernels took %s", tier, line.text);
}
