/* Merging layers, against plain arrays of what the disk should show. */
#include <string.h>

#include "devices/block/image.h"
#include "host/descriptor.h"
#include "tests/unit/support/images.h"
#include "tests/unit/support/temporary.h"

enum { LAYERS = 4, CLUSTER = BLOCK_OVERLAY_CLUSTER_SIZE, ROOM = 12 * CLUSTER, ROUNDS = 40 };

struct stack {
    struct block_layer layers[LAYERS];
    uint64_t size;
    uint8_t expected[ROOM];
};

/* Half of the ranges are whole clusters, and a third are zeroed. */
static void scribble(struct stack *stack, unsigned top, unsigned *seed)
{
    struct error error;
    struct block_image *image = block_chain_open(stack->layers + top, LAYERS - top, true, &error);
    if (!image) {
        fail_msg("%s", error.message);
        return;
    }
    for (unsigned count = rand_r(seed) % 6; count > 0; count--) {
        uint64_t unit = rand_r(seed) % 2 ? CLUSTER : BLOCK_SECTOR_SIZE;
        uint64_t offset = rand_r(seed) % (stack->size / unit) * unit;
        uint64_t size = (1 + rand_r(seed) % (3 * CLUSTER / unit)) * unit;
        size = size < stack->size - offset ? size : stack->size - offset;
        uint8_t *bytes = stack->expected + offset;
        memset(bytes, rand_r(seed) % 3 ? 1 + rand_r(seed) % 255 : 0, size);
        assert_done(*bytes ? image->driver->write(image, offset, BLOCK_DATA(bytes, size), &error)
                           : image->driver->clear(image, offset, size, true, &error),
                    error);
    }
    assert_done(image->driver->flush(image, &error), error);
    block_image_close(image);
}

/* A raw file, under overlays that may each be larger than the one below. */
static struct stack *stack_create(unsigned seed)
{
    struct error error;
    struct stack *stack = calloc(1, sizeof *stack);
    stack->size = 8 * CLUSTER + BLOCK_SECTOR_SIZE;
    memset(stack->expected, 0xee, stack->size);
    stack->layers[LAYERS - 1] =
        (struct block_layer){temporary_file(stack->expected, stack->size), BLOCK_RAW};
    for (unsigned top = LAYERS - 1; top-- > 0;) {
        stack->size += rand_r(&seed) % 2 * (CLUSTER - BLOCK_SECTOR_SIZE);
        stack->layers[top] = (struct block_layer){temporary_file("", 0), BLOCK_QCOW2};
        assert_done(
            block_overlay_create(stack->layers[top].file, stack->size, NULL, BLOCK_RAW, &error),
            error);
        scribble(stack, top, &seed);
    }
    return stack;
}

/* With all the layers, and without `count` of them from `first` on. Frees the stack. */
static void stack_check(struct stack *stack, unsigned first, unsigned count)
{
    struct block_layer rest[LAYERS];
    for (unsigned i = 0; i < LAYERS - count; i++)
        rest[i] = stack->layers[i < first ? i : i + count];
    struct error error;
    for (unsigned pass = 0; pass < 2; pass++) {
        struct block_image *image =
            block_chain_open(pass ? rest : stack->layers, LAYERS - pass * count, false, &error);
        assert_done(image, error);
        images_assert_contents(image, stack->expected, stack->size);
        block_image_close(image);
    }
    for (unsigned i = 0; i < LAYERS; i++)
        descriptor_close(stack->layers[i].file);
    free(stack);
}

static void committed_layers_are_needless(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < ROUNDS; seed++) {
        struct error error;
        struct stack *stack = stack_create(seed);
        unsigned upper = 1 + seed % (LAYERS - 1);
        assert_done(block_chain_commit(stack->layers, LAYERS, upper, NULL, &error), error);
        stack_check(stack, 0, upper);
    }
}

static void an_absorbed_layer_is_needless(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < ROUNDS; seed++) {
        struct error error;
        struct stack *stack = stack_create(seed);
        assert_done(block_chain_absorb(stack->layers, LAYERS, NULL, &error), error);
        stack_check(stack, 1, 1);
    }
}

static void a_large_merge_gives_way_and_can_be_done_again(void **state)
{
    (void)state;
    enum { SIZE = YIELD_AFTER_SIZE + (4 << 20) };
    static uint8_t expected[SIZE];
    memset(expected, 0xee, SIZE);
    struct error error;
    struct block_layer layers[] = {{temporary_file(expected, SIZE), BLOCK_RAW},
                                   {temporary_file("", 0), BLOCK_QCOW2}};
    assert_done(block_overlay_create(layers[1].file, SIZE, NULL, BLOCK_RAW, &error), error);
    _Atomic unsigned waiters = 1;
    assert_false(block_chain_commit(layers, 2, 1, &waiters, &error));
    assert_int_equal(error.code, ERR_TIMED_OUT);
    waiters = 0;
    assert_done(block_chain_commit(layers, 2, 1, &waiters, &error), error);
    struct block_image *image = block_chain_open(layers + 1, 1, false, &error);
    assert_done(image, error);
    images_assert_contents(image, expected, SIZE);
    block_image_close(image);
    descriptor_close(layers[0].file);
    descriptor_close(layers[1].file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(committed_layers_are_needless),
        cmocka_unit_test(an_absorbed_layer_is_needless),
        cmocka_unit_test(a_large_merge_gives_way_and_can_be_done_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
