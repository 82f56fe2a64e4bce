/* Each rule holds, whether the layer or Wine keeps it; and host/ works within them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "host/disk.h"
#include "host/event.h"
#include "host/sleep.h"
#include "host/windows/system.h"
#include "tests/windows/folder.h"

enum { PAGE = 4096 };

static _Alignas(PAGE) char pages[2 * PAGE];

static HANDLE handle_in(void **state, const char *name, DWORD sharing, DWORD flags)
{
    return CreateFileW(wide_of(path_join(*state, name).text).text, GENERIC_READ | GENERIC_WRITE,
                       sharing, NULL, OPEN_ALWAYS, flags, NULL);
}

static BOOL move(void **state, const char *from, const char *to)
{
    return MoveFileExW(wide_of(path_join(*state, from).text).text,
                       wide_of(path_join(*state, to).text).text, MOVEFILE_REPLACE_EXISTING);
}

static int unlink_in(void **state, const char *name)
{
    uv_fs_t request;
    int result = uv_fs_unlink(NULL, &request, path_join(*state, name).text, NULL);
    uv_fs_req_cleanup(&request);
    return result;
}

/* The view alone keeps the file in use. */
static void *view_in(void **state, const char *name)
{
    HANDLE file = handle_in(state, name, SHARE_ALL, 0);
    assert_true(WriteFile(file, pages, PAGE, &(DWORD){0}, NULL));
    HANDLE section = CreateFileMappingW(file, NULL, PAGE_WRITECOPY, 0, 0, NULL);
    void *view = MapViewOfFile(section, FILE_MAP_COPY, 0, 0, 0);
    assert_non_null(view);
    CloseHandle(section);
    CloseHandle(file);
    return view;
}

static void unbuffered_transfers_must_be_aligned(void **state)
{
    HANDLE file = handle_in(state, "a", SHARE_ALL, FILE_FLAG_NO_BUFFERING);
    DWORD moved;
    assert_true(WriteFile(file, pages, 2 * PAGE, &moved, NULL));
    assert_true(ReadFile(file, pages, PAGE, &moved, &(OVERLAPPED){.Offset = PAGE}));
    assert_false(WriteFile(file, pages + 512, PAGE, &moved, NULL));
    assert_false(WriteFile(file, pages, 512, &moved, NULL));
    assert_false(ReadFile(file, pages, PAGE, &moved, &(OVERLAPPED){.Offset = 512}));
    assert_false(ReadFileEx(file, pages, 512, &(OVERLAPPED){0}, NULL));
    assert_false(WriteFileEx(file, pages, 512, &(OVERLAPPED){0}, NULL));
    assert_int_equal(GetLastError(), ERROR_INVALID_PARAMETER);
    CloseHandle(file);
}

static void a_folder_with_an_open_file_does_not_move(void **state)
{
    assert_true(folder_create(path_join(*state, "a/b").text, &(struct error){0}));
    HANDLE file = handle_in(state, "a/b/c", SHARE_ALL, 0);
    assert_false(move(state, "a", "z"));
    CloseHandle(file);
    assert_true(move(state, "a", "z"));
}

static void an_open_file_is_not_replaced_or_used_against_its_sharing(void **state)
{
    CloseHandle(handle_in(state, "new", SHARE_ALL, 0));
    HANDLE file = handle_in(state, "a", SHARE_ALL, 0);
    assert_false(move(state, "new", "a"));
    CloseHandle(file);
    file = handle_in(state, "a", FILE_SHARE_READ, 0);
    assert_true(handle_in(state, "a", SHARE_ALL, 0) == INVALID_HANDLE_VALUE);
    assert_int_equal(unlink_in(state, "a"), UV_EBUSY);
    assert_false(move(state, "a", "z"));
    CloseHandle(file);
}

static void a_mapped_file_is_not_replaced_deleted_or_cut(void **state)
{
    void *view = view_in(state, "a");
    CloseHandle(handle_in(state, "new", SHARE_ALL, 0));
    assert_false(move(state, "new", "a"));
    assert_true(unlink_in(state, "a") < 0);
    uv_file file = uv_open_osfhandle(handle_in(state, "a", SHARE_ALL, 0));
    assert_true(host_disk_resize(file, 0) < 0);
    file_close(file);
    assert_true(file_open(path_join(*state, "a").text, UV_FS_O_RDWR | UV_FS_O_TRUNC,
                          &(struct error){0}) < 0);
    UnmapViewOfFile(view);
}

static void a_deleted_file_blocks_its_name_until_it_is_closed(void **state)
{
    HANDLE file = handle_in(state, "a", SHARE_ALL, 0);
    assert_int_equal(unlink_in(state, "a"), 0);
    assert_true(handle_in(state, "a", SHARE_ALL, 0) == INVALID_HANDLE_VALUE);
    assert_int_equal(GetLastError(), ERROR_ACCESS_DENIED);
    assert_false(move(state, "a", "z"));
    assert_false(RemoveDirectoryW(wide_of(*state).text));
    CloseHandle(file);
    assert_true(CloseHandle(handle_in(state, "a", SHARE_ALL, 0)));
}

/* However fast the host is, no two waits end in the same tick. */
static void each_wait_takes_a_tick(void **state)
{
    (void)state;
    enum { WAITS = 20 };
    uint64_t began = uv_hrtime();
    for (int i = 0; i <= WAITS; i++)
        Sleep(1);
    assert_true(uv_hrtime() - began >= WAITS * UINT64_C(15625000));
    struct host_event *event = host_event_create();
    began = uv_hrtime();
    for (int i = 0; i <= WAITS; i++)
        host_event_wait(event, uv_hrtime() + 50000);
    assert_true(uv_hrtime() - began >= WAITS * UINT64_C(500000));
    host_event_destroy(event);
}

static void a_list_of_buffers_is_one_aligned_transfer(void **state)
{
    enum { PIECES = 64 };
    uv_file file = uv_open_osfhandle(handle_in(state, "a", SHARE_ALL, 0));
    assert_int_equal(host_disk_prepare(file, true), 0);
    uv_buf_t list[PIECES];
    for (int i = 0; i < PIECES; i++) /* no piece is fit for the drive by itself */
        list[i] = uv_buf_init(pages + (PIECES - 1 - i) * 128, 128);
    for (size_t i = 0; i < sizeof pages; i++)
        pages[i] = (char)(i / 128);
    assert_int_equal(host_disk_transfer(file, true, list, PIECES, PAGE), sizeof pages);
    assert_int_equal(host_disk_transfer(file, false, &(uv_buf_t){PAGE, pages}, 1, PAGE), PAGE);
    assert_int_equal(pages[128], PIECES - 2);
    memset(pages, -1, sizeof pages);
    assert_int_equal(host_disk_transfer(file, false, list, PIECES, 2 * PAGE), PAGE);
    assert_int_equal(pages[PAGE - 1], -1);
    assert_int_equal(pages[PAGE], 0);
    assert_int_equal(pages[sizeof pages - 1], PIECES / 2 - 1);
    file_close(file);
}

static void ignore(void *context)
{
    (void)context;
}

int main(void)
{
    host_sleep_subscribe(&(struct host_sleep_calls){NULL, ignore, ignore}); /* imports the layer */
    const struct CMUnitTest tests[] = {
        IN_A_FOLDER(unbuffered_transfers_must_be_aligned),
        IN_A_FOLDER(a_folder_with_an_open_file_does_not_move),
        IN_A_FOLDER(an_open_file_is_not_replaced_or_used_against_its_sharing),
        IN_A_FOLDER(a_mapped_file_is_not_replaced_deleted_or_cut),
        IN_A_FOLDER(a_deleted_file_blocks_its_name_until_it_is_closed),
        cmocka_unit_test(each_wait_takes_a_tick),
        IN_A_FOLDER(a_list_of_buffers_is_one_aligned_transfer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
