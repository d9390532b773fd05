/* Which of a sheet's rows the loops take, and in which tiles. */
#ifndef LOWGEMM_RUNS_H
#define LOWGEMM_RUNS_H

#include "kernels/vectors.h"

/* The runs of rows that see some of the sheet. The others are left out. */
typedef struct {
    size_t count, rows;
    uint64_t seen_by_all;
    struct {
        uint16_t first, rows;
    } list[(MOST_SHEET_ROWS + 1) / 2];
} Runs;

static void find_runs(const Sheet *sheet, Runs *runs) {
    runs->count = runs->rows = 0;
    runs->seen_by_all = UINT64_MAX;
    for (size_t row = 0; row < sheet->rows; row++) {
        const size_t first = row;
        for (; row < sheet->rows && sheet->visibilities[row].visible; row++)
            runs->seen_by_all &= sheet->visibilities[row].visible;
        if (row == first) continue;
        runs->list[runs->count].first = (uint16_t)first;
        runs->list[runs->count++].rows = (uint16_t)(row - first);
        runs->rows += row - first;
    }
}

#endif
