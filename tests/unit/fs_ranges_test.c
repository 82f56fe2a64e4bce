/* The list of one owner's locks, against an array with a type for each byte. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "devices/fs/ranges.h"

/* The last byte stands for all that follow it. */
enum { BYTES = 24, LAST = BYTES - 1 };

static uint32_t type_at(const struct host_locks *locks, uint64_t byte)
{
    for (unsigned i = 0; i < locks->count; i++)
        if (locks->ranges[i].first <= byte && byte <= locks->ranges[i].last)
            return locks->ranges[i].type;
    return HOST_LOCK_NONE;
}

static void changes_give_the_fewest_ranges_that_match_the_model(void **state)
{
    (void)state;
    unsigned seed = 1;
    uint32_t model[BYTES];
    struct host_locks locks = {0};
    for (unsigned byte = 0; byte < BYTES; byte++)
        model[byte] = HOST_LOCK_NONE;
    for (unsigned step = 0; step < 20000; step++) {
        unsigned first = rand_r(&seed) % BYTES, last = first + rand_r(&seed) % (BYTES - first);
        struct host_lock change = {first, last == LAST ? INT64_MAX : last, rand_r(&seed) % 3};
        struct host_locks after;
        assert_true(ranges_apply(&locks, change, &after));
        free(locks.ranges);
        locks = after;
        unsigned runs = 0;
        for (unsigned byte = 0; byte < BYTES; byte++) {
            model[byte] = first <= byte && byte <= last ? change.type : model[byte];
            assert_int_equal(type_at(&locks, byte), model[byte]);
            runs += model[byte] != HOST_LOCK_NONE && (!byte || model[byte] != model[byte - 1]);
        }
        assert_int_equal(type_at(&locks, INT64_MAX), model[LAST]);
        assert_int_equal(locks.count, runs);
        assert_true(ranges_are_valid(&locks));
    }
    free(locks.ranges);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(changes_give_the_fewest_ranges_that_match_the_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
