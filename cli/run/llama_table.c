#include "run/llama_table.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

enum { MOST_COLUMNS = 64, LINE_BYTES = 4096 };

typedef struct {
    char text[LINE_BYTES];
    const char *cells[MOST_COLUMNS];
    size_t count;
} Row;

static const char *trimmed(char *cell) {
    for (size_t end = strlen(cell); end && cell[end - 1] == ' '; end--) cell[end - 1] = '\0';
    return cell + strspn(cell, " ");
}

static bool read_row(FILE *output, Row *row) {
    if (!fgets(row->text, sizeof row->text, output)) return false;
    row->count = 0;
    if (*row->text != '|') return true;
    for (char *cell = row->text + 1, *bar; row->count < MOST_COLUMNS && (bar = strchr(cell, '|'));
         cell = bar + 1) {
        *bar = '\0';
        row->cells[row->count++] = trimmed(cell);
    }
    return true;
}

static bool find_header(FILE *output, Row *header) {
    rewind(output);
    while (read_row(output, header))
        if (header->count >= 2 && !strcmp(header->cells[header->count - 1], "t/s")) return true;
    return false;
}

static double speed_of(const Row *row) {
    return strtod(row->cells[row->count - 1], NULL);
}

static bool read_result(FILE *output, const Row *header, Row *row) {
    while (read_row(output, row))
        if (row->count == header->count && speed_of(row) > 0) return true;
    return false;
}

static void write_label(char *label, const Row *header, const Row *row, const bool *varies) {
    const size_t test = row->count - 2;
    for (size_t i = 0; i <= test; i++) {
        const size_t used = strlen(label);
        if (i == test)
            snprintf(label + used, LABEL_BYTES - used, "%s", row->cells[i]);
        else if (varies[i])
            snprintf(label + used, LABEL_BYTES - used, "%s %s, ", header->cells[i], row->cells[i]);
    }
}

size_t read_bench_table(FILE *output, Result **results) {
    static Row header, first, row;
    *results = NULL;
    if (!find_header(output, &header) || !read_result(output, &header, &first)) return 0;
    bool varies[MOST_COLUMNS] = {0};
    size_t count = 1;
    for (; read_result(output, &header, &row); count++)
        for (size_t i = 0; i < row.count; i++)
            varies[i] |= strcmp(row.cells[i], first.cells[i]) != 0;

    *results = allocate(count, sizeof **results);
    find_header(output, &header);
    for (size_t i = 0; i < count && read_result(output, &header, &row); i++) {
        write_label((*results)[i].label, &header, &row, varies);
        (*results)[i].speed = speed_of(&row);
    }
    return count;
}
