/* Seeded choices. BERTH_TEST_SEED picks the sequence, and BERTH_TEST_PERCENT scales its length. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct dice {
    uint64_t state;
};

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PICK(dice, ...)                                                                            \
    ((const int64_t[]){__VA_ARGS__})[dice_below(dice, COUNT(((const int64_t[]){__VA_ARGS__})))]

uint64_t dice_seed(void);
unsigned dice_rounds(unsigned usual);

/* Each stream of one seed is another sequence. */
struct dice dice_start(unsigned stream);
uint64_t dice_roll(struct dice *dice);

static inline unsigned dice_below(struct dice *dice, unsigned limit)
{
    return dice_roll(dice) % limit;
}

static inline bool dice_one_in(struct dice *dice, unsigned chances)
{
    return dice_below(dice, chances) == 0;
}

/* From -reach to reach. */
static inline int64_t dice_around(struct dice *dice, unsigned reach)
{
    return (int64_t)dice_below(dice, 2 * reach + 1) - reach;
}

/* The number of one of the set bits. */
unsigned dice_bit_of(struct dice *dice, uint32_t bits);

/* Values that favour the edges of integers and of floating-point numbers. */
uint64_t dice_value(struct dice *dice);
void dice_fill(struct dice *dice, void *bytes, size_t size);
