/* How the whp engine maps, populates and tracks memory. */
#include "tests/windows/whp_double/tests/rig.h"

#include "host/pages.h"

enum { WINDOWS = 3000, PIECE = HOST_HUGE_PAGE, FAR_RAM = 8 * PIECE, FAR_SIZE = 4 * PIECE };
enum { PIECE_PAGES = PIECE / PAGE, RAM_PAGES = RAM / PAGE };

static void a_window_takes_writes_until_it_is_unmapped(void **state)
{
    (void)state;
    rig_start("", 0);
    for (uint64_t i = WINDOWS; i--;) {
        struct engine_slot slot = {DEVICE + i * PAGE, PAGE, rig.window, .window = true};
        assert_true(whp_engine.map(rig.engine, &slot, &rig.error));
    }
    rig.cpu.registers.gpr[X86_RDI] = DEVICE;
    RUN("\x6c\xc6\x05\x07"); /* insb, which the engine runs; mov byte [di], 7 */
    assert_memory_equal(rig.window, "\x5a\x07", 2);
    assert_int_equal(rig.device_writes, 0);
    whp_engine.unmap(rig.engine, DEVICE);
    RUN("\xc6\x05\x08");
    assert_int_equal(rig.window[1], 7);
    assert_int_equal(rig.last_written, 8);
}

static void tracking_check(void)
{
    uint64_t pages;
    RUN("\xa2\x00\x40"); /* mov [0x4000], al, whose populating counts as a write to all of RAM */
    assert_true(whp_engine.collect_writes(rig.engine, 0, &pages, &rig.error));
    rig.cpu.registers.gpr[X86_RDI] = (uint64_t)5 * PAGE;
    RUN("\xa2\x00\x30\x6c"); /* mov [0x3000], al; insb */
    assert_true(whp_engine.collect_writes(rig.engine, 0, &pages, &rig.error));
    assert_int_equal(pages, 1 << 3 | 1 << 5);
    assert_true(whp_engine.collect_writes(rig.engine, 0, &pages, &rig.error));
    assert_int_equal(pages, 0);
}

static void writes_are_tracked_in_ram_that_is_mapped_once(void **state)
{
    (void)state;
    rig_start("", 0);
    assert_true(whp_engine.track_writes(rig.engine, 0, true, &rig.error));
    tracking_check();
    assert_int_equal(rig_reported("pages_mapped"), RAM_PAGES);
}

static void tracking_can_start_again(void **state)
{
    (void)state;
    rig_start("", ENGINE_NO_DIRTY_LOG);
    for (unsigned turn = 0; turn < 2; turn++) {
        assert_true(whp_engine.track_writes(rig.engine, 0, true, &rig.error));
        tracking_check();
        assert_true(whp_engine.track_writes(rig.engine, 0, false, &rig.error));
    }
    assert_int_equal(rig_reported("unmap_calls"), 4);
}

static void a_guest_runs_without_tracking(void **state)
{
    (void)state;
    for (unsigned claims = 0; claims < 2; claims++) {
        rig_start(claims ? "refuses-tracking" : "no-tracking", 0);
        assert_false(whp_engine.track_writes(rig.engine, 0, true, &rig.error));
        assert_non_null(strstr(rig.error.message, "does not track"));
        assert_true(whp_engine.track_writes(rig.engine, 0, false, &rig.error));
        RUN("\xc6\x07\x07"); /* mov byte [bx], 7 */
        assert_int_equal(rig.ram[0], 7);
        assert_int_equal(rig_reported("map_calls"), 1 + claims);
    }
}

/* Writes to `count` pages of the far RAM's second piece. */
static void far_write(uint8_t *host, size_t first, size_t count)
{
    struct x86_registers *r = &rig.cpu.registers;
    r->segment[X86_DS].limit = UINT32_MAX;
    r->gpr[X86_RBX] = FAR_RAM + PIECE + first * PAGE;
    r->gpr[X86_RCX] = count;
    /* again: mov byte [ebx], 7; add ebx, 0x1000; loop again */
    RUN("\x67\xc6\x03\x07\x66\x81\xc3\x00\x10\x00\x00\xe2\xf3");
    assert_int_equal(host[PIECE + (first + count - 1) * PAGE], 7);
}

static void far_map(uint8_t *host)
{
    assert_true(whp_engine.map(rig.engine, &(struct engine_slot){FAR_RAM, FAR_SIZE, .host = host},
                               &rig.error));
}

static void a_first_touch_populates_its_piece_and_no_other(void **state)
{
    uint8_t *host = host_pages_allocate(FAR_SIZE);
    (void)state;
    rig_start("", 0);
    far_map(host);
    far_write(host, 0, PIECE_PAGES);
    assert_int_equal(rig_counter("exits_first_touch"), 2); /* with that of the code */
    assert_true(VirtualFree(host + PIECE, PIECE, MEM_DECOMMIT));
    assert_non_null(VirtualAlloc(host + PIECE, PIECE, MEM_COMMIT, PAGE_READWRITE));
    far_write(host, 0, PIECE_PAGES);
    assert_int_equal(rig_counter("exits_first_touch"), 3);
    assert_int_equal(rig_reported("pages_populated_to_write"), 2 * PIECE_PAGES);
    host_pages_free(host, FAR_SIZE);
}

/* The second piece starts with a view, and its other half was never saved. */
static void a_view_is_populated_only_for_reading(void **state)
{
    enum { VIEW = PIECE + PIECE / 2, HALF = PIECE_PAGES / 2 };
    HANDLE file = CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE, 0, VIEW, NULL);
    (void)state;
    rig_start("", 0);
    uint8_t *host = VirtualAlloc(NULL, FAR_SIZE, MEM_RESERVE | MEM_TOP_DOWN, PAGE_NOACCESS);
    assert_true(VirtualFree(host, 0, MEM_RELEASE));
    assert_non_null(MapViewOfFileEx(file, FILE_MAP_COPY, 0, 0, VIEW, host));
    assert_non_null(
        VirtualAlloc(host + VIEW, FAR_SIZE - VIEW, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE));
    far_map(host);
    far_write(host, 0, 3);
    rig.cpu.registers.gpr[X86_RBX] = FAR_RAM + VIEW - 1;
    RUN("\x67\x8a\x03"); /* mov al, [ebx] */
    assert_int_equal(rig_counter("exits_first_touch"), 1 + 3);
    far_write(host, HALF, HALF);
    assert_int_equal(rig_counter("exits_first_touch"), 1 + 3 + 1);
    assert_int_equal(rig_reported("pages_populated_to_write"), 3 + HALF);
    UnmapViewOfFile(host);
    VirtualFree(host + VIEW, 0, MEM_RELEASE);
    CloseHandle(file);
}

static void first_touches_go_back_to_a_hypervisor_that_takes_no_advice(void **state)
{
    uint8_t *host = host_pages_allocate(FAR_SIZE);
    (void)state;
    rig_start("refuses-advice", 0);
    far_map(host);
    far_write(host, 0, PIECE_PAGES);
    assert_int_equal(rig_counter("exits_emulated"), 0);
    assert_in_range(rig_reported("exits_first_touch"), 1, 10);
    host_pages_free(host, FAR_SIZE);
}

#define X87_STORE "\xd9\x3f" /* fnstcw [bx], which the emulator lacks */

static void any_instruction_runs_on_after_an_exit_for_ram(void **state)
{
    (void)state;
    rig_start("exits-on-ram", ENGINE_NO_EXTRAS);
    RUN(X87_STORE);
    assert_int_equal(rig_counter("exits_first_touch"), 1);
    assert_int_not_equal(rig.ram[0], 0);
}

static void ram_that_cannot_be_backed_is_emulated_or_stops_the_vm(void **state)
{
    (void)state;
    rig_start("exits-on-ram,populates-nothing", 0);
    RUN("\xc6\x07\x07"); /* mov byte [bx], 7 */
    assert_int_equal(rig.ram[0], 7);
    assert_int_equal(TRY(X87_STORE), ENGINE_FAILED);
    assert_non_null(strstr(rig.error.message, "would not back the guest's memory"));
    assert_false(rig.cpu.event.valid);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_window_takes_writes_until_it_is_unmapped),
        TEST(writes_are_tracked_in_ram_that_is_mapped_once),
        TEST(tracking_can_start_again),
        TEST(a_guest_runs_without_tracking),
        TEST(a_first_touch_populates_its_piece_and_no_other),
        TEST(a_view_is_populated_only_for_reading),
        TEST(first_touches_go_back_to_a_hypervisor_that_takes_no_advice),
        TEST(any_instruction_runs_on_after_an_exit_for_ram),
        TEST(ram_that_cannot_be_backed_is_emulated_or_stops_the_vm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
