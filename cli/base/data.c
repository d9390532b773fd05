#include "base/data.h"

#include <math.h>
#include <string.h>

/* SplitMix64. */
uint64_t random_bits(Random *random) {
    uint64_t bits = random->state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

size_t random_below(Random *random, size_t limit) {
    return (size_t)((random_bits(random) >> 32) * limit >> 32);
}

void random_bytes(Random *random, void *bytes, size_t count) {
    for (size_t done = 0; done < count; done += sizeof(uint64_t)) {
        uint64_t bits = random_bits(random);
        size_t left = count - done;
        memcpy((char *)bytes + done, &bits, left < sizeof bits ? left : sizeof bits);
    }
}

/* The sum of eight uniform bytes, with a uniform fraction to fill the mantissa. */
float random_normal(Random *random) {
    uint64_t bits = random_bits(random);
    int32_t sum = -4 * 255;
    for (int shift = 0; shift < 64; shift += 8) sum += (int32_t)(bits >> shift & 255);
    int32_t fraction = (int32_t)random_below(random, 1 << 16) - (1 << 15);
    return (float)(sum * (1 << 16) + fraction) * 0x1.398p-25F;
}

uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

size_t element_bytes(lowgemm_type type) {
    return type == LOWGEMM_F32 ? 4 : type == LOWGEMM_I8 ? 1 : 2;
}

static float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float float_from_half(uint32_t half) {
    uint32_t sign = (half & 0x8000) << 16;
    uint32_t rest = (half & 0x7fff) << 13;
    if ((half & 0x7c00) == 0x7c00) return float_from_bits(sign | 0x7f800000 | rest);
    return float_from_bits(sign | rest) * 0x1p112F;
}

static uint16_t half_from_bits(uint32_t bits) {
    float size = float_from_bits(bits & 0x7fffffff);
    uint32_t rest = isnan(size)        ? 0x7e00
                    : size >= 0x1p16F  ? 0x7c00
                    : size >= 0x1p-14F ? ((bits & 0x7fffffff) >> 13) - (112 << 10)
                                       : (uint32_t)(size * 0x1p24F);
    return (uint16_t)((bits >> 16 & 0x8000) | rest);
}

float load_element(lowgemm_type type, const void *array, size_t index) {
    if (type == LOWGEMM_I8) return ((const int8_t *)array)[index];
    if (type == LOWGEMM_F32) {
        float value;
        memcpy(&value, (const char *)array + index * sizeof value, sizeof value);
        return value;
    }
    uint16_t half;
    memcpy(&half, (const char *)array + index * sizeof half, sizeof half);
    return type == LOWGEMM_F16 ? float_from_half(half) : float_from_bits((uint32_t)half << 16);
}

void store_element(lowgemm_type type, void *array, size_t index, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (type == LOWGEMM_I8) {
        ((int8_t *)array)[index] = (int8_t)value;
    } else if (type == LOWGEMM_F32) {
        memcpy((char *)array + index * sizeof bits, &bits, sizeof bits);
    } else {
        uint16_t half = type == LOWGEMM_F16 ? half_from_bits(bits) : (uint16_t)(bits >> 16);
        memcpy((char *)array + index * sizeof half, &half, sizeof half);
    }
}

const char *float_type_name(size_t type) {
    static const char *const names[FLOAT_TYPES] = {"f32", "f16", "bf16"};
    return type < FLOAT_TYPES ? names[type] : NULL;
}

const char *mode_name(size_t compute) {
    static const char *const names[MODES] = {"int8", "int8_row", "lut", "int16", "fp32"};
    return compute < MODES ? names[compute] : NULL;
}
