/* Reads integer codes in groups. A group that is longer than a block becomes several blocks with
 * the same numbers. MatMulNBits and XNNPACK are two layouts of this. */
#include "base/structs.h"
#include "formats/source.h"

/* For codes that are not adjacent along k. A strip's columns of one k mostly share a line. */
INLINE void gather_codes(const Source *source, size_t bits, Piece piece, Decoded *decoded) {
    const lowgemm_strided codes = source->groups.codes;
    for (size_t i = 0; i < piece.count; i++) {
        const size_t k = source->gathers ? source->order[piece.first + i] : piece.first + i;
        size_t at = piece.first_column * codes.n_stride + k * codes.k_stride;
        for (size_t column = 0; column < piece.columns; column++, at += codes.n_stride)
            decoded[column].codes[i] = load_field(codes.data, at, bits);
    }
}

static void decode_codes(const Source *source, size_t bits, Piece piece, Decoded *decoded) {
    const lowgemm_strided codes = source->groups.codes;
    const size_t row_bytes = codes.n_stride * bits / 8;
    if (codes.k_stride == 1 && codes.n_stride * bits % 8 == 0 && !source->gathers) {
        const uint8_t *row = (const uint8_t *)codes.data + piece.first * bits / 8;
        for (size_t i = 0, column = piece.first_column; i < piece.columns; i++, column++) {
            prefetch_next_strip(row + column * row_bytes, piece.count * bits / 8, row_bytes);
            unpack_adjacent(row + column * row_bytes, bits, piece.count, decoded[i].codes);
        }
    } else if (bits == 2) { /* each width gets a loop with its own constants */
        gather_codes(source, 2, piece, decoded);
    } else if (bits == 4) {
        gather_codes(source, 4, piece, decoded);
    } else {
        gather_codes(source, 8, piece, decoded);
    }
}

/* One number for each block of a column. `at` has their places in the first column. */
INLINE void load_numbers(const void *data, size_t bits, size_t first, const size_t *at,
                         size_t blocks, uint32_t flip, uint32_t *numbers) {
    for (size_t b = 0; b < blocks; b++)
        numbers[b] = bits <= 8 ? load_field(data, first + at[b], bits) ^ flip
                               : load_raw(data, first + at[b], bits / 8);
}

static void decode_numbers(const lowgemm_groups *g, bool are_scales, Piece piece,
                           Decoded *decoded) {
    const lowgemm_strided from = are_scales ? g->scales : g->zero_points;
    const lowgemm_type type = are_scales ? g->scale_type : g->zero_point_type;
    const uint32_t flip = (uint32_t)g->is_signed << (g->bits - 1);
    size_t at[MAX_BLOCKS], blocks = 0;
    for (size_t k = piece.first; k < piece.first + piece.count; k += g->block_size)
        at[blocks++] = (uint32_t)k / (uint32_t)g->group_size * from.k_stride;
    for (size_t i = 0; i < piece.columns; i++) {
        const size_t first = (piece.first_column + i) * from.n_stride;
        uint32_t *numbers = are_scales ? decoded[i].scales : decoded[i].offsets;
        if (type == LOWGEMM_PACKED)
            load_numbers(from.data, g->bits, first, at, blocks, flip, numbers);
        else if (type == LOWGEMM_F32)
            load_numbers(from.data, 32, first, at, blocks, 0, numbers);
        else
            load_numbers(from.data, 16, first, at, blocks, 0, numbers);
    }
}

/* Flipping the top bit adds 2^(bits - 1) to a signed code and to its zero point alike. */
static void decode(const Source *source, Piece piece, Decoded *decoded) {
    const lowgemm_groups *g = &source->groups;
    decode_codes(source, g->bits, piece, decoded);
    for (size_t i = 0; g->is_signed && i < piece.columns; i++)
        flip_signs(decoded[i].codes, g->bits, piece.count);
    decode_numbers(g, true, piece, decoded);
    if (g->zero_points.data) decode_numbers(g, false, piece, decoded);
}

/* Also keeps the index of each bit within a size_t. */
static lowgemm_status check_strided(const char *name, const lowgemm_strided *matrix, size_t rows,
                                    size_t columns, size_t bits) {
    const size_t most = SIZE_MAX / 2 / bits;
    if (matrix->n_stride > most / rows || matrix->k_stride > most / columns)
        return FAIL(LOWGEMM_INVALID, "%s: its strides overflow the address space", name);
    const size_t last = (rows - 1) * matrix->n_stride + (columns - 1) * matrix->k_stride;
    const size_t bytes = last * bits / 8 + divide_up(bits, 8);
    if (matrix->bytes < bytes)
        return FAIL(LOWGEMM_INVALID, "%s.bytes: expected at least %zu, got %zu", name, bytes,
                    matrix->bytes);
    return check_pointer(name, matrix->data);
}

static lowgemm_status check_sizes(lowgemm_groups *g, Encoding *encoding) {
    TRY(lowgemm_check_shape(g->n, g->k));
    TRY(lowgemm_nbits_encoding(g->bits, g->block_size, encoding));
    g->bits = (size_t)encoding->bits;
    g->block_size = (size_t)encoding->block;
    if (!g->group_size || g->group_size > g->k) g->group_size = g->k;
    if (g->group_size < g->k && g->group_size % g->block_size)
        return FAIL(LOWGEMM_UNSUPPORTED,
                    "group_size: expected a multiple of block_size = %zu, got %zu", g->block_size,
                    g->group_size);
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_read_groups(const lowgemm_groups *given, bool tensors, Source *source) {
    lowgemm_groups *g = &source->groups;
    Encoding encoding;
    TRY(READ_STRUCT("source", given, g));
    TRY(check_sizes(g, &encoding));
    TRY(lowgemm_check_float_type("scale_type", g->scale_type));
    const bool has_zeros = g->zero_points.data || g->zero_points.bytes;
    const bool are_packed = g->zero_point_type == LOWGEMM_PACKED;
    if (has_zeros && !are_packed && (g->is_signed || (unsigned)g->zero_point_type > LOWGEMM_BF16))
        return FAIL(LOWGEMM_INVALID, "zero_point_type: expected %sPACKED, got %d",
                    g->is_signed ? "" : "F32, F16, BF16 or ", (int)g->zero_point_type);
    encoding.scales = storage_of_type(g->scale_type);
    if (has_zeros) encoding.offsets = storage_of_type(g->zero_point_type);
    source->contents = (Contents){.encoding = encoding, .n = g->n, .k = g->k};
    source->decode = decode;
    if (!tensors) return LOWGEMM_OK;
    const size_t groups = divide_up(g->k, g->group_size);
    TRY(check_strided("codes", &g->codes, g->n, g->k, g->bits));
    TRY(check_strided("scales", &g->scales, g->n, groups, 8 * size_of_type(g->scale_type)));
    if (!has_zeros) return LOWGEMM_OK;
    return check_strided("zero_points", &g->zero_points, g->n, groups,
                         are_packed ? g->bits : 8 * size_of_type(g->zero_point_type));
}
