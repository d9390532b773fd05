#include "bench/report.h"

#include <math.h>
#include <stdio.h>

#include "base/data.h"

/* The limits: the peaks, and then these. */
enum { MEMORY = PEAKS, NO_LIMIT, LIMITS };
static const char *const limit_names[LIMITS] = {"low-bit", "8-bit", "float", "memory", "none"};
static const char *const json_names[LIMITS] = {"narrow", "wide", "float", "memory", "none"};

typedef struct {
    double gops, gbs, cycles, spread;
    int limit;    /* the one that allows the least speed */
    double share; /* of that */
} Figures;

static Figures figures_of(const Layer *layer, const Product *product) {
    const Limits *limits = product->limits;
    double work = (double)product->m * (double)layer->info.n * (double)layer->info.k;
    double bytes = (double)layer->info.bytes;
    Figures figures = {
        .gops = 2e-9 * work / product->best,
        .gbs = 1e-9 * bytes / product->best,
        .cycles = product->best * limits->cycles * (double)limits->threads / work,
        .spread = product->median / product->best - 1,
        .limit = NO_LIMIT,
    };
    PeakKind kind = product->compute == LOWGEMM_COMPUTE_FP32 ? PEAK_FLOAT
                    : layer->info.bits > 6                   ? PEAK_8_BIT
                                                             : PEAK_LOW_BIT;
    double terms = product->compute == LOWGEMM_COMPUTE_INT16 ? 2 : 1;
    if (limits->multiply_adds[kind] > 0) {
        figures.limit = (int)kind;
        figures.share = terms * work / limits->multiply_adds[kind] / product->best;
    }
    double memory_share = bytes / limits->bytes / product->best;
    if (product->uncached && memory_share > figures.share) {
        figures.limit = MEMORY;
        figures.share = memory_share;
    }
    return figures;
}

static void print_table(const Layer *layer) {
    printf("\n%s, N=%zu, K=%zu: %.2f MB, packed at %.2f GB/s\n", layer->format, layer->info.n,
           layer->info.k, 1e-6 * (double)layer->info.bytes, 1e-9 * layer->packing);
    if (layer->quantization_error > 0)
        printf("quantized from Gaussian floats, which changed them by %.1f%%\n",
               100 * layer->quantization_error);
    puts("      M mode     dtype threads         us    GOP/s    GB/s cycles/MA    error spread"
         "  of limit");
    for (size_t i = 0; i < layer->product_count; i++) {
        const Product *product = &layer->products[i];
        Figures figures = figures_of(layer, product);
        printf("%7zu %-8s %-5s %7zu %10.1f %8.1f %7.2f %9.4f %7.4f%% %5.0f%%", product->m,
               mode_name(product->compute), float_type_name(product->type),
               product->limits->threads, 1e6 * product->best, figures.gops, figures.gbs,
               figures.cycles, 100 * product->error, 100 * figures.spread);
        if (figures.share > 0)
            printf(" %4.0f%% %s", 100 * figures.share, limit_names[figures.limit]);
        putchar('\n');
    }
    for (size_t i = 0; i < layer->limit_count; i++) {
        const Limits *limits = &layer->limits[i];
        printf("limits on %zu thread%s: memory %.1f GB/s", limits->threads,
               limits->threads == 1 ? "" : "s", 1e-9 * limits->bytes);
        for (int kind = 0; kind < PEAKS; kind++)
            if (limits->multiply_adds[kind] > 0)
                printf(", %s %.0f GOP/s", limit_names[kind], 2e-9 * limits->multiply_adds[kind]);
        printf(", clock %.2f GHz\n", 1e-9 * limits->cycles);
    }
}

/* JSON has no NaN, and 0 stands for a figure that was not measured. */
static void print_field(const char *name, double value, bool measured) {
    if (measured && isfinite(value))
        printf(", \"%s\": %.6g", name, value);
    else
        printf(", \"%s\": null", name);
}

static void print_json_limits(const Limits *limits) {
    printf("\n    {\"threads\": %zu", limits->threads);
    print_field("memory_gbs", 1e-9 * limits->bytes, true);
    for (int kind = 0; kind < PEAKS; kind++) {
        char name[32];
        snprintf(name, sizeof name, "%s_gops", json_names[kind]);
        print_field(name, 2e-9 * limits->multiply_adds[kind], limits->multiply_adds[kind] > 0);
    }
    print_field("ghz", 1e-9 * limits->cycles, limits->cycles > 0);
}

static void print_json_product(const Layer *layer, const Product *product) {
    Figures figures = figures_of(layer, product);
    printf("\n    {\"m\": %zu, \"mode\": \"%s\", \"dtype\": \"%s\", \"threads\": %zu", product->m,
           mode_name(product->compute), float_type_name(product->type), product->limits->threads);
    print_field("seconds", product->best, true);
    print_field("gops", figures.gops, true);
    print_field("gbs", figures.gbs, true);
    print_field("cycles_per_multiply_add", figures.cycles, figures.cycles > 0);
    print_field("error", product->error, true);
    print_field("spread", figures.spread, true);
    print_field("share_of_limit", figures.share, figures.share > 0);
    printf(", \"limit\": \"%s\", \"kernel\": \"%s\"", json_names[figures.limit], product->kernel);
}

static void print_json(const Layer *layer) {
    printf("\n  {\"format\": \"%s\", \"n\": %zu, \"k\": %zu, \"bytes\": %zu", layer->format,
           layer->info.n, layer->info.k, layer->info.bytes);
    print_field("packing_gbs", 1e-9 * layer->packing, true);
    print_field("quantization_error", layer->quantization_error, layer->quantization_error > 0);
    printf(", \"limits\": [");
    for (size_t i = 0; i < layer->limit_count; i++) {
        print_json_limits(&layer->limits[i]);
        printf(i + 1 < layer->limit_count ? "}," : "}");
    }
    printf("], \"products\": [");
    for (size_t i = 0; i < layer->product_count; i++) {
        print_json_product(layer, &layer->products[i]);
        printf(i + 1 < layer->product_count ? "}," : "}");
    }
    printf("]}");
}

void report_start(const Report *report, const char *tier, double call_seconds) {
    printf(report->json ? "{\"version\": \"%s\", \"cpu\": \"%s\", \"tier\": \"%s\", "
                          "\"tiny_call_us\": %.3f, \"layers\": ["
                        : "lowgemm %s on %s\ntier %s; a tiny product takes %.2f us\n",
           lowgemm_version(), cpu_name(), tier, 1e6 * call_seconds);
    fflush(stdout);
}

void report_layer(Report *report, const Layer *layer) {
    if (report->json && report->layers) putchar(',');
    (report->json ? print_json : print_table)(layer);
    report->layers++;
    fflush(stdout);
}

void report_end(const Report *report) {
    if (report->json) puts("\n]}");
}
