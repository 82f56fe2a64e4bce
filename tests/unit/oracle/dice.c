#include "tests/unit/oracle/dice.h"

#include <stdlib.h>
#include <string.h>

static uint64_t setting(const char *name, uint64_t usual)
{
    const char *text = getenv(name);
    return text && *text ? strtoull(text, NULL, 0) : usual;
}

uint64_t dice_seed(void)
{
    return setting("BERTH_TEST_SEED", 1);
}

unsigned dice_rounds(unsigned usual)
{
    return (usual * setting("BERTH_TEST_PERCENT", 100) + 99) / 100;
}

struct dice dice_start(unsigned stream)
{
    struct dice dice = {dice_seed() << 16 | stream};
    return (struct dice){dice_roll(&dice)};
}

/* SplitMix64. */
uint64_t dice_roll(struct dice *dice)
{
    uint64_t value = dice->state += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

unsigned dice_bit_of(struct dice *dice, uint32_t bits)
{
    for (unsigned skipped = dice_below(dice, __builtin_popcount(bits)); skipped; skipped--)
        bits &= bits - 1;
    return __builtin_ctz(bits);
}

uint64_t dice_value(struct dice *dice)
{
    uint64_t choice = dice_roll(dice), value = dice_roll(dice);
    double real = (int16_t)value / 8.0;
    float pair[2] = {(float)real, (int8_t)(value >> 16) / 4.0f};
    switch (choice % 8) {
    case 0: return value % 5 - 2;
    case 1: return value % 70;
    case 2: return (0x80ull << (choice >> 8) % 8 * 8) - value % 2;
    case 3: return (int64_t)value >> (choice >> 8) % 64;
    case 4: memcpy(&value, choice & 8 ? (void *)&real : pair, sizeof value); return value;
    default: return value;
    }
}

void dice_fill(struct dice *dice, void *bytes, size_t size)
{
    uint8_t *at = bytes;
    for (; size >= 8; size -= 8, at += 8)
        memcpy(at, &(uint64_t){dice_value(dice)}, 8);
    memcpy(at, &(uint64_t){dice_value(dice)}, size);
}
