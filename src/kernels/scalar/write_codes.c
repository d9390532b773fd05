/* The reference for packing: writes a strip's codes as kernels/layout.h draws them. */
#include "kernels/scalar/scalar.h"

static void write_quad(uint32_t codes, int bits, int quad, uint8_t *lines) {
    const QuadField f = field_of(bits, quad);
    const uint32_t earlier = f.shift ? load_raw(lines + f.at, 0, 4) : 0;
    store_raw(lines + f.at, 0, 4, earlier | (codes & field_mask(f.width)) << f.shift);
    if (f.width < bits)
        store_raw(lines + f.at + LINE, 0, 4, codes >> f.width & field_mask(bits - f.width));
}

void lowgemm_scalar_write_codes(const Decoded columns[STRIP], int bits, size_t chunks,
                                uint8_t *lines) {
    for (size_t chunk = 0; chunk < chunks; chunk++, lines += (size_t)bits * LINE)
        for (size_t column = 0; column < STRIP; column++)
            for (int quad = 0; quad < 8; quad++)
                write_quad(load_raw(columns[column].codes + 32 * chunk, (size_t)quad, 4), bits,
                           quad, lines + 4 * column);
}
