/* The double refuses what the real platform does, and has its quirks. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "host/pages.h"
#include "host/whp.h"

enum { PAGE = 4096, CODE = 0xff000 };

#define READ_AND_RUN (WHvMapGpaRangeFlagRead | WHvMapGpaRangeFlagExecute)
#define ALL (READ_AND_RUN | WHvMapGpaRangeFlagWrite)

#define assert_done(call) assert_int_equal(call, S_OK)
#define assert_refused(call) assert_true(FAILED(call))

static struct host_whp api;
static WHV_PARTITION_HANDLE partition;
static uint8_t *page;

static HRESULT count_set(WHV_PARTITION_HANDLE handle)
{
    return api.SetPartitionProperty(handle, WHvPartitionPropertyCodeProcessorCount, &(UINT32){1},
                                    4);
}

static int set_up(void **state)
{
    struct error error;
    (void)state;
    page = host_pages_allocate(PAGE);
    return !host_whp_load(&api, &error) || api.CreatePartition(&partition) ||
           count_set(partition) || api.SetupPartition(partition) ||
           api.CreateVirtualProcessor(partition, 0, 0) ||
           api.MapGpaRange(partition, page, CODE, PAGE, READ_AND_RUN);
}

static int tear_down(void **state)
{
    (void)state;
    HRESULT result = api.DeletePartition(partition);
    host_pages_free(page, PAGE);
    return result;
}

static HRESULT register_set(WHV_REGISTER_NAME name, uint64_t value)
{
    return api.SetVirtualProcessorRegisters(partition, 0, &name, 1,
                                            &(WHV_REGISTER_VALUE){.Reg64 = value});
}

/* From F000:FFF0, in real mode. */
static WHV_RUN_VP_EXIT_CONTEXT run(const char *code, size_t size)
{
    WHV_RUN_VP_EXIT_CONTEXT exit;
    memcpy(page + PAGE - 16, code, size);
    assert_done(register_set(WHvX64RegisterRip, 0xfff0));
    assert_done(api.RunVirtualProcessor(partition, 0, &exit, sizeof exit));
    return exit;
}

static void calls_out_of_order_are_refused(void **state)
{
    WHV_PARTITION_HANDLE other;
    (void)state;
    assert_refused(count_set(partition));
    assert_refused(api.SetupPartition(partition));
    assert_refused(api.CreateVirtualProcessor(partition, 0, 0));
    assert_refused(api.CreateVirtualProcessor(partition, 1, 0));
    assert_done(api.CreatePartition(&other));
    assert_refused(api.SetupPartition(other));
    assert_done(count_set(other));
    assert_refused(api.CreateVirtualProcessor(other, 0, 0));
    assert_done(api.SetupPartition(other));
    assert_refused(api.CancelRunVirtualProcessor(other, 0, 0));
    assert_int_equal((UINT32)api.MapGpaRange(other, page, 0, PAGE, ALL), 0xc0370008);
    assert_done(api.DeletePartition(other));
}

static void misaligned_memory_is_refused(void **state)
{
    UINT64 bitmap[2];
    (void)state;
    assert_refused(api.MapGpaRange(partition, page + 8, 0, PAGE, ALL));
    assert_refused(api.MapGpaRange(partition, page, 8, PAGE, ALL));
    assert_refused(api.MapGpaRange(partition, page, 0, 8, ALL));
    assert_refused(api.MapGpaRange(partition, page, 0, (UINT64)2 * PAGE, ALL));
    assert_refused(api.QueryGpaRangeDirtyBitmap(partition, CODE, PAGE, bitmap, 8));
    assert_done(api.MapGpaRange(partition, page, 0, PAGE, ALL | WHvMapGpaRangeFlagTrackDirtyPages));
    assert_refused(api.QueryGpaRangeDirtyBitmap(partition, 0, PAGE, bitmap, 4));
    for (unsigned query = 0; query < 2; query++) {
        assert_done(api.QueryGpaRangeDirtyBitmap(partition, 0, PAGE, bitmap, 8));
        assert_int_equal(bitmap[0], query == 0);
    }
}

static void one_bad_register_fails_its_batch(void **state)
{
    const WHV_REGISTER_NAME names[] = {WHvX64RegisterRax, WHvRegisterInternalActivityState};
    WHV_REGISTER_VALUE values[2] = {{.Reg64 = 7}};
    static uint8_t xsave[1 << 16];
    UINT32 size;
    (void)state;
    assert_refused(api.SetVirtualProcessorRegisters(partition, 0, names, 2, values));
    assert_done(api.GetVirtualProcessorRegisters(partition, 0, names, 1, values));
    assert_int_equal(values[0].Reg64, 0);
    assert_refused(
        api.GetVirtualProcessorRegisters(partition, 0, names, 1, (void *)((char *)values + 8)));
    assert_refused(register_set(WHvX64RegisterCr8, 16));
    assert_refused(register_set(WHvRegisterPendingEvent, 1 | WHvX64PendingEventExtInt << 1));
    assert_done(api.GetVirtualProcessorState(partition, 0, WHvVirtualProcessorStateTypeXsaveState,
                                             xsave, sizeof xsave, &size));
    assert_refused(api.SetVirtualProcessorState(
        partition, 0, WHvVirtualProcessorStateTypeXsaveState, xsave, size + 64));
    assert_done(api.SetVirtualProcessorState(partition, 0, WHvVirtualProcessorStateTypeXsaveState,
                                             xsave, size));
}

static void doorbells_may_not_conflict(void **state)
{
    WHV_NOTIFICATION_PORT_PARAMETERS bell = {WHvNotificationPortTypeDoorbell, .Doorbell.Length = 2};
    WHV_NOTIFICATION_PORT_HANDLE port;
    HANDLE event = CreateEventW(NULL, FALSE, FALSE, NULL);
    (void)state;
    assert_refused(api.CreateNotificationPort(partition, &bell, event, &port));
    bell.Doorbell.MatchOnLength = 1;
    assert_done(api.CreateNotificationPort(partition, &bell, event, &port));
    assert_refused(api.CreateNotificationPort(partition, &bell, event, &port));
    /* mov [bx], ax; mov [bx], al */
    assert_int_equal(run("\x89\x07\x88\x07", 4).VpContext.Rip, 0xfff2);
    assert_int_equal(WaitForSingleObject(event, 0), WAIT_OBJECT_0);
    CloseHandle(event);
}

static void memory_exits_have_no_length_and_perhaps_no_bytes(void **state)
{
    (void)state;
    WHV_RUN_VP_EXIT_CONTEXT exit = run("\x8a\x07", 2); /* mov al, [bx] */
    assert_int_equal(exit.ExitReason, WHvRunVpExitReasonMemoryAccess);
    assert_int_equal(exit.VpContext.InstructionLength, 0);
    assert_int_equal(exit.VpContext.Rip, 0xfff0);
    assert_int_equal(exit.MemoryAccess.InstructionByteCount, 16);
    exit = run("\x2e\xa2\x00\xf0", 4); /* mov cs:[0xf000], al */
    assert_int_equal(exit.MemoryAccess.Gpa, CODE);
    assert_int_equal(exit.MemoryAccess.InstructionByteCount, 0);
}

static void cancels_latch_and_come_unasked(void **state)
{
    unsigned unasked = 0;
    (void)state;
    assert_done(api.CancelRunVirtualProcessor(partition, 0, 0));
    assert_int_equal(run("\xf4", 1).ExitReason, WHvRunVpExitReasonCanceled);
    assert_int_equal(run("\xf4", 1).VpContext.Rip, 0xfff1);
    for (unsigned i = 0; i < 100; i++)
        unasked += run("\xf4", 1).ExitReason == WHvRunVpExitReasonCanceled;
    assert_int_equal(unasked, 1);
}

static void an_interrupt_needs_the_interrupt_flag(void **state)
{
    (void)state;
    assert_done(register_set(WHvRegisterPendingInterruption, 0x40 << 16 | 1));
    assert_int_equal(run("\xf4", 1).ExitReason, WHvRunVpExitReasonInvalidVpRegisterValue);
}

static void start_with(const char *quirks)
{
    assert_done(tear_down(NULL));
    SetEnvironmentVariableA("BERTH_WHP_DOUBLE", quirks);
    assert_done(set_up(NULL));
    SetEnvironmentVariableA("BERTH_WHP_DOUBLE", "");
}

static void a_discarded_page_may_go_stale(void **state)
{
    (void)state;
    for (unsigned stale = 0; stale < 2; stale++) {
        start_with(stale ? "stale-after-discard" : "");
        uint8_t *data = host_pages_allocate(PAGE);
        assert_done(api.MapGpaRange(partition, data, 0, PAGE, ALL));
        assert_non_null(VirtualAlloc(data, PAGE, MEM_RESET, PAGE_READWRITE));
        run("\xc6\x07\x07\xf4", 4); /* mov byte [bx], 7 */
        assert_int_equal(data[0], stale ? 0 : 7);
        assert_done(api.UnmapGpaRange(partition, 0, PAGE));
        host_pages_free(data, PAGE);
    }
}

static void a_feature_that_is_left_out_is_gone(void **state)
{
    enum { SMEP = 1 << 20 };
    WHV_PROCESSOR_FEATURES_BANKS banks;
    (void)state;
    assert_done(register_set(WHvX64RegisterCr4, SMEP));
    assert_done(api.DeletePartition(partition));
    assert_done(
        api.GetCapability(WHvCapabilityCodeProcessorFeaturesBanks, &banks, sizeof banks, NULL));
    banks.Bank0.SmepSupport = 0;
    assert_done(api.CreatePartition(&partition));
    assert_done(count_set(partition));
    assert_done(api.SetPartitionProperty(partition, WHvPartitionPropertyCodeProcessorFeaturesBanks,
                                         &banks, sizeof banks));
    assert_done(api.SetupPartition(partition));
    assert_done(api.CreateVirtualProcessor(partition, 0, 0));
    assert_refused(register_set(WHvX64RegisterCr4, SMEP));
}

static void a_request_for_a_window_may_outlast_its_run(void **state)
{
    (void)state;
    for (unsigned lasts = 0; lasts < 2; lasts++) {
        start_with(lasts ? "lasting-windows" : "");
        assert_done(register_set(WHvX64RegisterDeliverabilityNotifications, 2));
        assert_int_equal(run("\xf4", 1).ExitReason, WHvRunVpExitReasonX64Halt);
        assert_done(register_set(WHvX64RegisterRflags, 0x202));
        assert_int_equal(run("\xf4", 1).ExitReason,
                         lasts ? WHvRunVpExitReasonX64InterruptWindow : WHvRunVpExitReasonX64Halt);
        assert_int_equal(run("\xf4", 1).ExitReason, WHvRunVpExitReasonX64Halt);
    }
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(calls_out_of_order_are_refused),
        TEST(misaligned_memory_is_refused),
        TEST(one_bad_register_fails_its_batch),
        TEST(doorbells_may_not_conflict),
        TEST(memory_exits_have_no_length_and_perhaps_no_bytes),
        TEST(cancels_latch_and_come_unasked),
        TEST(an_interrupt_needs_the_interrupt_flag),
        TEST(a_discarded_page_may_go_stale),
        TEST(a_feature_that_is_left_out_is_gone),
        TEST(a_request_for_a_window_may_outlast_its_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
