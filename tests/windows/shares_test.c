/* host/windows/shares, on Wine's own files, on the double of NTFS, and through a file proxy. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "host/confine.h"
#include "host/identity.h"
#include "host/shared_file.h"
#include "host/windows/shares/private.h"
#include "tests/windows/ntfs_double/double.h"

#include <tlhelp32.h>
#include <winioctl.h>

#define READ_WRITE (FOLDER_READ | FOLDER_WRITE)

static struct error error;
static struct path base, root;
static uv_file share, opened;
static struct host_status answers[2];
static char text[FOLDER_DATA_MAX];

static int on_wine(void **state)
{
    (void)state;
    struct path temporary;
    uv_os_tmpdir(temporary.text, &(size_t){sizeof temporary.text});
    assert_true(folder_create_unique(path_absolute(temporary.text).text, &base, &error));
    root = path_join(base.text, "share");
    assert_true(folder_create(root.text, &error));
    share = host_folder_open(root.text, &error);
    return share < 0;
}

static int on_ntfs(void **state)
{
    ntfs_double_switch(true);
    return on_wine(state);
}

static int by_proxy(void **state)
{
    return on_wine(state) || !host_folder_proxy(share, false, false, uv_os_getpid(), &error);
}

static int share_drop(void **state)
{
    (void)state;
    ntfs_double_switch(false);
    file_close(share);
    /* A proxy may hold the folder for a moment longer. */
    for (int i = 0; i < 1000 && !file_remove(base.text, &error); i++)
        Sleep(10);
    return file_exists(base.text);
}

/* Returns 0 for an answer of statuses, which are then in `answers`. */
static int perform(struct folder_call call)
{
    bool has_text = call.answer != NULL;
    call.path = call.path ?: ".";
    call.other_path = call.other_path ?: ".";
    call.answer = has_text ? call.answer : answers;
    call.answer_size = has_text ? sizeof text - 1 : sizeof answers;
    memset(text, 0, sizeof text);
    int result = host_folder_call(share, &call);
    opened = call.opened;
    return result < 0 || has_text ? result : 0;
}

#define CALL(...) perform((struct folder_call){.request = __VA_ARGS__})

static int make(const char *name, uint32_t mode, const char *target)
{
    return CALL({FOLDER_MAKE, .mode = mode, .owner = {7, 8}}, .name = name, .data = target,
                target ? strlen(target) + 1 : 0);
}

static uv_file create(const char *name, uint32_t mode, const char *contents)
{
    assert_int_equal(CALL({FOLDER_CREATE, READ_WRITE, .mode = mode}, .name = name), 0);
    assert_int_equal(file_write(opened, contents, strlen(contents)), 0);
    return opened;
}

static struct host_status status_of(const char *name)
{
    assert_int_equal(CALL({.verb = FOLDER_LOOK_UP}, .data = name, strlen(name) + 1), 0);
    return answers[0];
}

static int rename_to(const char *from, const char *to, uint32_t flags)
{
    return CALL({FOLDER_RENAME, .flags = flags}, .name = from, .data = to, strlen(to) + 1);
}

static const char *contents_of(uv_file file)
{
    memset(text, 0, sizeof text);
    assert_true(file_read(file, text, sizeof text - 1, 0) >= 0);
    return text;
}

static int name_add(void *names, const struct host_entry *entry)
{
    snprintf((char *)names + strlen(names), FOLDER_NAME_MAX + 2, "%s/", entry->name);
    return 0;
}

static const char *listing(void)
{
    assert_int_equal(CALL({FOLDER_OPEN, .flags = FOLDER_READ}), 0);
    assert_int_equal(host_file_list(opened, name_add, text), 0);
    assert_int_equal(host_file_sync(opened, false), 0);
    file_close(opened);
    return text;
}

static const char *link_text(const char *path)
{
    assert_true(CALL({.verb = FOLDER_READ_LINK}, .path = path, .answer = text) > 0);
    return text;
}

static HANDLE on_host(const char *path)
{
    HANDLE file =
        CreateFileW(wide_of(path_join(root.text, path).text).text, GENERIC_READ | GENERIC_WRITE,
                    SHARE_ALL, NULL, OPEN_ALWAYS, FILE_FLAG_BACKUP_SEMANTICS, NULL);
    assert_true(file != INVALID_HANDLE_VALUE);
    return file;
}

static void any_bytes_make_a_name(void **state)
{
    (void)state;
    static const char *const names[] = {
        "a:b",  "*?\"<>|", "..\\up",   "tab\t",        "dot.",
        "gap ", "NUL",     "con.txt",  "\xFF\xC3",     "\xEF\x80\xBA",
        "ü",    "😀",       "\xC0\xAF", "\xED\xA0\x80", ".berth\xEF\x80\xAFx"};
    for (size_t i = 0; i < ARRAYSIZE(names); i++) {
        assert_int_equal(make(names[i], HOST_TYPE_FILE | 0644, NULL), 0);
        assert_int_equal(strlen(listing()), strlen(names[i]) + 1);
        assert_memory_equal(text, names[i], strlen(names[i]));
        assert_int_equal(CALL({.verb = FOLDER_REMOVE}, .name = names[i]), 0);
    }
    assert_int_equal(make("a:b", HOST_TYPE_FILE | 0644, NULL), 0);
    assert_true(file_exists(path_join(root.text, "a\xEF\x80\xBA"
                                                 "b")
                                .text));
}

static void no_path_leaves_the_share(void **state)
{
    (void)state;
    static const char *const paths[] = {"..",  "../share", "d/../..", "/d",        "d//e",
                                        "d/.", "",         "..\\..",  "C:\\Users", "\\??\\C:"};
    assert_int_equal(make("d", HOST_TYPE_FOLDER | 0755, NULL), 0);
    for (size_t i = 0; i < ARRAYSIZE(paths); i++)
        assert_true(CALL({.verb = FOLDER_STATUS}, .path = paths[i]) < 0);
}

static void a_call_fails_rather_than_act_on_another_file(void **state)
{
    (void)state;
    file_close(create("a", 0644, "one"));
    struct host_file_id id = answers[0].id;
    file_close(create("b", 0644, "two"));
    assert_int_equal(rename_to("a", "c", 0), 0);
    assert_int_equal(answers[1].error, UV_ENOENT);
    assert_int_equal(rename_to("b", "a", 0), 0);
    assert_int_equal(CALL({FOLDER_OPEN, FOLDER_TRUNCATE, .id = id}, .path = "a"), HOST_ESTALE);
    assert_int_equal(CALL({FOLDER_STATUS, .id = id}, .path = "b"), HOST_ESTALE);
    assert_int_equal(CALL({FOLDER_STATUS, .id = id}, .path = "c"), 0);
    assert_int_equal(status_of("a").size, 3);
}

static void open_and_read_only_files_can_be_removed_and_replaced(void **state)
{
    (void)state;
    assert_int_equal(make("d", HOST_TYPE_FOLDER | 0755, NULL), 0);
    assert_int_equal(CALL({FOLDER_CREATE, READ_WRITE, .mode = 0444}, .path = "d", .name = "f"), 0);
    uv_file removed = opened, replaced = create("old", 0444, "old");
    assert_int_equal(CALL({FOLDER_REMOVE, .flags = FOLDER_OF_FOLDER}, .name = "d"), UV_ENOTEMPTY);
    assert_int_equal(CALL({.verb = FOLDER_REMOVE}, .name = "d"), UV_EISDIR);
    assert_int_equal(CALL({.verb = FOLDER_REMOVE}, .path = "d", .name = "f"), 0);
    assert_int_equal(CALL({FOLDER_REMOVE, .flags = FOLDER_OF_FOLDER}, .name = "d"), 0);
    file_close(create("new", 0644, "newer"));
    assert_int_equal(rename_to("new", "old", FOLDER_EXCLUSIVE), UV_EEXIST);
    assert_int_equal(rename_to("new", "old", FOLDER_EXCHANGE), UV_EINVAL);
    assert_int_equal(rename_to("new", "old", 0), 0);
    assert_true(answers[0].size == 5 && answers[1].size == 3);
    assert_int_equal(status_of("old").size, 5);
    assert_string_equal(listing(), "old/");
    assert_string_equal(contents_of(replaced), "old");
    assert_int_equal(file_write(removed, "still", 5), 0);
    assert_string_equal(contents_of(removed), "still");
    file_close(removed);
    file_close(replaced);
    assert_int_equal(CALL({.verb = FOLDER_REMOVE}, .name = "old"), 0);
    assert_true(folder_is_unused(root.text));
}

static void a_folder_replaces_only_an_empty_folder(void **state)
{
    (void)state;
    assert_true(folder_create(path_join(root.text, "full/in").text, &error));
    assert_int_equal(make("empty", HOST_TYPE_FOLDER | 0755, NULL), 0);
    assert_int_equal(make("file", HOST_TYPE_FILE | 0644, NULL), 0);
    assert_int_equal(rename_to("empty", "full", 0), UV_ENOTEMPTY);
    assert_int_equal(rename_to("empty", "file", 0), UV_ENOTDIR);
    assert_int_equal(rename_to("file", "empty", 0), UV_EISDIR);
    assert_int_equal(rename_to("full", "empty", 0), 0);
    assert_int_equal(CALL({.verb = FOLDER_STATUS}, .path = "empty/in"), 0);
    assert_string_equal(listing(), "empty/file/");
}

static void posix_removal_is_tried_first(void **state)
{
    (void)state;
    file_close(create("a", 0644, ""));
    file_close(create("b", 0644, ""));
    assert_int_equal(rename_to("a", "b", 0), 0);
    assert_int_equal(ntfs_double_flags, 0x43);
    assert_int_equal(CALL({.verb = FOLDER_REMOVE}, .name = "b"), 0);
    assert_int_equal(ntfs_double_flags, 0x13);
    assert_string_equal(listing(), "");
}

static void a_file_without_a_name_can_get_one(void **state)
{
    (void)state;
    uv_file kept = create("", 0644, "kept"), dropped = create("", 0444, "dropped");
    assert_int_equal(answers[0].links, 0);
    assert_false(nt_has_access(uv_get_osfhandle(kept), DELETE));
    assert_string_equal(listing(), "");
    assert_int_equal(CALL({FOLDER_LINK, .flags = FOLDER_BY_FILE}, .name = "a", .file = kept), 0);
    assert_int_equal(answers[0].links, 1);
    file_close(kept);
    file_close(dropped);
    assert_int_equal(status_of("a").size, 4);
    assert_int_equal(CALL({.verb = FOLDER_REMOVE}, .name = "a"), 0);
}

static void links_fifos_and_sockets_are_made_without_privileges(void **state)
{
    (void)state;
    assert_int_equal(make("link", HOST_TYPE_LINK | 0777, "../ü\\:"), 0);
    assert_int_equal(make("link", HOST_TYPE_LINK | 0777, "other"), UV_EEXIST);
    assert_int_equal(make("fifo", HOST_TYPE_FIFO | 0755, NULL), 0);
    assert_int_equal(make("socket", HOST_TYPE_SOCKET | 0755, NULL), 0);
    file_close(create("file", 0644, "!<symlink>only text"));
    assert_int_equal(status_of("link").mode, HOST_TYPE_LINK | 0777);
    assert_int_equal(answers[0].size, strlen("../ü\\:"));
    assert_string_equal(link_text("link"), "../ü\\:");
    assert_int_equal(status_of("fifo").mode, HOST_TYPE_FIFO | 0755);
    assert_int_equal(status_of("socket").mode, HOST_TYPE_SOCKET | 0755);
    assert_int_equal(status_of("file").mode & HOST_TYPE_MASK, HOST_TYPE_FILE);
    assert_int_equal(CALL({FOLDER_OPEN, .flags = FOLDER_READ}, .path = "link"), UV_EPERM);
    assert_int_equal(CALL({FOLDER_CREATE, .flags = READ_WRITE}, .name = "link"), UV_EEXIST);
    assert_int_equal(CALL({.verb = FOLDER_PIN}, .name = "link"), 0);
    assert_int_equal(host_file_status(opened, answers), 0);
    assert_int_equal(answers[0].mode, HOST_TYPE_LINK | 0777);
    file_close(opened);
    assert_int_equal(CALL({FOLDER_CHANGE, .flags = FOLDER_SET_MODIFIED}, .path = "link"), 0);
    assert_int_equal(answers[0].mode, HOST_TYPE_LINK | 0777);
}

/* As mklink does. `flags` is negative for a junction, which has none. */
static void native_link_make(const char *path, const char *target, int flags)
{
    struct wide wide = wide_of(target);
    size_t units = wcslen(wide.text), start = flags < 0 ? 8 : 10;
    USHORT point[600] = {
        flags < 0 ? 0x0003 : 0x000C, 0xA000, (start - 4 + units) * 2, 0, 0, units * 2, [8] = flags};
    for (size_t i = 0; i < units; i++)
        point[start + i] = wide.text[i] == L'/' ? L'\\' : wide.text[i];
    HANDLE file = on_host(path);
    assert_int_equal(
        nt_control(file, FSCTL_SET_REPARSE_POINT, point, (start + units) * 2, NULL, NULL), 0);
    CloseHandle(file);
}

static void the_links_of_windows_are_read_and_never_entered(void **state)
{
    (void)state;
    char inside[PATH_LIMIT + 16], beside[PATH_LIMIT + 16];
    snprintf(inside, sizeof inside, "/?\?/%s/store/x", root.text);
    snprintf(beside, sizeof beside, "/?\?/%s2", root.text);
    assert_true(folder_create(path_join(root.text, "a/b/junction/behind").text, &error));
    native_link_make("a/b/junction", inside, -1);
    native_link_make("relative", "../up/x", 1);
    native_link_make("outside", beside, 0);
    assert_string_equal(link_text("a/b/junction"), "../../store/x");
    assert_string_equal(link_text("relative"), "../up/x");
    assert_string_equal(link_text("outside"), beside + 4);
    assert_int_equal(CALL({.verb = FOLDER_STATUS}, .path = "a/b/junction"), 0);
    assert_true(answers[0].mode == (HOST_TYPE_LINK | 0777) && answers[0].size == 13);
    assert_int_equal(CALL({.verb = FOLDER_STATUS}, .path = "a/b/junction/behind"), HOST_ESTALE);
    assert_int_equal(CALL({.verb = FOLDER_PIN}, .path = "a/b/junction", .name = "behind"),
                     UV_ENOTDIR);
    assert_int_equal(CALL({FOLDER_OPEN, .flags = FOLDER_READ}, .path = "a/b/junction"), UV_EPERM);
}

static void modes_and_owners_are_kept_as_wsl_keeps_them(void **state)
{
    (void)state;
    assert_int_equal(make("f", HOST_TYPE_FILE | 04640, NULL), 0);
    assert_int_equal(status_of("f").mode, HOST_TYPE_FILE | 0640);
    assert_true(answers[0].flags == HOST_HAS_OWNER && answers[0].owner.group == 8);
    assert_int_equal(
        CALL({FOLDER_CHANGE, FOLDER_SET_MODE | FOLDER_SET_OWNER, 0711, .owner = {0, 9}},
             .path = "f"),
        0);
    HANDLE file = on_host("f");
    assert_int_equal(ntfs_double_number(file, "$LXMOD"), 0100711);
    assert_int_equal(ntfs_double_number(file, "$LXUID"), 0);
    assert_int_equal(ntfs_double_number(file, "$LXGID"), 9);
    CloseHandle(file);
    assert_true(SetFileAttributesA(path_join(root.text, "f").text, FILE_ATTRIBUTE_READONLY));
    assert_int_equal(status_of("f").mode, HOST_TYPE_FILE | 0511);
    assert_int_equal(make("d", HOST_TYPE_FOLDER | 01500, NULL), 0);
    assert_int_equal(status_of("d").mode, HOST_TYPE_FOLDER | 01500);
}

static void without_notes_files_are_executable_and_may_be_read_only(void **state)
{
    (void)state;
    CloseHandle(on_host("script"));
    assert_int_equal(status_of("script").mode, HOST_TYPE_FILE | 0755);
    struct host_time time = {-86400, 123456700};
    uint32_t all = FOLDER_SET_MODE | FOLDER_SET_OWNER | FOLDER_SET_MODIFIED;
    assert_int_equal(CALL({FOLDER_CHANGE, all, 0444, .modified = time}, .path = "script"), 0);
    assert_true(answers[0].mode == (HOST_TYPE_FILE | 0555) && !answers[0].flags);
    assert_memory_equal(&answers[0].modified, &time, sizeof time);
    assert_int_equal(CALL({FOLDER_OPEN, .flags = READ_WRITE}, .path = "script"), 0);
    assert_int_equal(file_write(opened, "x", 1), 0);
    file_close(opened);
    assert_int_equal(status_of("script").mode, HOST_TYPE_FILE | 0555);
    assert_int_equal(CALL({.verb = FOLDER_SET_ATTRIBUTE}, .name = "user.a"), UV_ENOTSUP);
}

static int attribute_set(const char *name, const char *value, uint32_t flags)
{
    return CALL({FOLDER_SET_ATTRIBUTE, .flags = flags}, .name = name, .data = value, strlen(value));
}

static void attributes_keep_their_case_and_may_be_empty(void **state)
{
    (void)state;
    assert_int_equal(attribute_set("user.a", "one", FOLDER_REPLACE), HOST_ENODATA);
    assert_int_equal(attribute_set("user.a", "one", FOLDER_EXCLUSIVE), 0);
    assert_int_equal(attribute_set("user.a", "two", FOLDER_EXCLUSIVE), UV_EEXIST);
    assert_int_equal(attribute_set("user.A", "", 0), 0);
    assert_int_equal(attribute_set("$LXUID", "0000", 0), UV_ENOTSUP);
    assert_int_equal(CALL({FOLDER_CHANGE, FOLDER_SET_MODE, .mode = 0700}), 0);
    assert_int_equal(answers[0].flags, HOST_HAS_ATTRIBUTES);
    assert_int_equal(CALL({.verb = FOLDER_LIST_ATTRIBUTES}, .answer = text), 14);
    assert_memory_equal(text, "user.a\0user.A", 14);
    assert_int_equal(CALL({.verb = FOLDER_GET_ATTRIBUTE}, .name = "user.A", .answer = text), 0);
    assert_int_equal(CALL({.verb = FOLDER_REMOVE_ATTRIBUTE}, .name = "user.A"), 0);
    assert_int_equal(CALL({.verb = FOLDER_REMOVE_ATTRIBUTE}, .name = "user.A"), HOST_ENODATA);
    assert_int_equal(CALL({.verb = FOLDER_GET_ATTRIBUTE}, .name = "user.a", .answer = text), 3);
    assert_string_equal(text, "one");
}

static void holes_are_punched_and_found(void **state)
{
    (void)state;
    uv_file file = create("f", 0644, "");
    assert_int_equal(host_file_allocate(file, 0, 0, 4 << 16), 0);
    assert_int_equal(host_file_allocate(file, 0, 0, 1), 0);
    assert_int_equal(host_file_seek(file, 0, true), 4 << 16);
    assert_int_equal(host_file_allocate(file, 3, 1 << 16, 1 << 16), 0);
    assert_int_equal(host_file_seek(file, 5, true), 1 << 16);
    assert_int_equal(host_file_seek(file, (1 << 16) + 5, true), (1 << 16) + 5);
    assert_int_equal(host_file_seek(file, 1 << 16, false), 2 << 16);
    assert_int_equal(host_file_seek(file, 2 << 16, true), 4 << 16);
    assert_int_equal(host_file_allocate(file, 3, 3 << 16, 9 << 16), 0);
    assert_int_equal(host_file_seek(file, 3 << 16, false), UV_ENXIO);
    ntfs_double_switch(false);
    assert_int_equal(host_file_allocate(file, 3, 0, 1), UV_ENOTSUP);
    assert_int_equal(host_file_seek(file, 5, false), 5);
    assert_int_equal(host_file_seek(file, 5, true), 4 << 16);
    assert_int_equal(host_file_seek(file, 4 << 16, true), UV_ENXIO);
    file_close(file);
}

static void appends_go_to_the_end_whoever_moved_it(void **state)
{
    (void)state;
    uv_file first = create("f", 0644, "a"), second = create("f", 0644, "ab");
    uv_buf_t parts[] = {uv_buf_init("c", 1), uv_buf_init("de", 2)};
    assert_int_equal(host_file_append(first, parts, 2), 3);
    assert_string_equal(contents_of(second), "abcde");
    file_close(first);
    file_close(second);
}

static bool host_may_lock(HANDLE file, DWORD flags)
{
    return LockFileEx(file, flags | LOCKFILE_FAIL_IMMEDIATELY, 0, MAXDWORD, MAXDWORD,
                      &(OVERLAPPED){0});
}

static void whole_locks_meet_the_hosts_and_leave_the_data_free(void **state)
{
    (void)state;
    uv_file first = create("f", 0644, ""), second = create("f", 0644, "");
    HANDLE host = on_host("f");
    assert_int_equal(host_file_lock_whole(first, HOST_LOCK_NONE, HOST_LOCK_EXCLUSIVE), 0);
    assert_int_equal(host_file_lock_whole(second, HOST_LOCK_NONE, HOST_LOCK_SHARED), UV_EAGAIN);
    assert_false(host_may_lock(host, 0));
    assert_true(LockFile(host, 0, 0, 0, 1 << 30) && UnlockFile(host, 0, 0, 0, 1 << 30));
    assert_int_equal(host_file_lock_whole(first, HOST_LOCK_EXCLUSIVE, HOST_LOCK_SHARED), 0);
    assert_true(host_may_lock(host, 0));
    assert_int_equal(host_file_lock_whole(second, HOST_LOCK_NONE, HOST_LOCK_SHARED), 0);
    file_close(first);
    assert_int_equal(host_file_lock_whole(second, HOST_LOCK_SHARED, HOST_LOCK_EXCLUSIVE),
                     UV_EAGAIN);
    assert_true(UnlockFile(host, 0, 0, MAXDWORD, MAXDWORD));
    assert_true(host_may_lock(host, LOCKFILE_EXCLUSIVE_LOCK));
    assert_int_equal(host_file_lock_whole(second, HOST_LOCK_NONE, HOST_LOCK_SHARED), UV_EAGAIN);
    CloseHandle(host);
    file_close(second);
}

static void assert_in_the_way(uv_file file, const struct host_locks *held, struct host_lock asked,
                              struct host_lock expected)
{
    assert_int_equal(host_file_find_lock(file, held, &asked), 0);
    assert_int_equal(asked.type, expected.type);
    assert_true(asked.type == HOST_LOCK_NONE ||
                (asked.first == expected.first && asked.last == expected.last));
}

static void ranges_are_split_and_kept_after_a_refusal(void **state)
{
    (void)state;
    enum { S = HOST_LOCK_SHARED, X = HOST_LOCK_EXCLUSIVE, N = HOST_LOCK_NONE };
    uv_file first = create("f", 0644, ""), second = create("f", 0644, "");
    struct host_lock all = {0, INT64_MAX, S}, some = {10, 19, S}, any = {0, INT64_MAX, X};
    struct host_lock pieces[] = {{0, 29, S}, {30, 39, X}, {40, INT64_MAX, S}};
    struct host_locks none = {0}, whole = {&all, 1}, part = {&some, 1}, split = {pieces, 3};
    assert_int_equal(host_file_lock_range(first, all, &none, &whole), 0);
    assert_int_equal(host_file_lock_range(second, some, &none, &part), 0);
    assert_int_equal(host_file_lock_range(first, any, &whole, &(struct host_locks){&any, 1}),
                     UV_EAGAIN);
    assert_in_the_way(second, &part, any, all);
    assert_in_the_way(first, &whole, any, some);
    assert_int_equal(host_file_lock_range(first, pieces[1], &whole, &split), 0);
    assert_in_the_way(second, &part, all, pieces[1]);
    assert_int_equal(host_file_lock_whole(second, HOST_LOCK_NONE, HOST_LOCK_EXCLUSIVE), 0);
    file_close(first);
    assert_in_the_way(second, &part, any, (struct host_lock){.type = N});
    file_close(second);
}

static void a_file_from_outside_the_share_gains_no_rights(void **state)
{
    (void)state;
    uv_file outside =
        file_open(path_join(base.text, "share2").text, UV_FS_O_RDONLY | UV_FS_O_CREAT, &error);
    uv_file above = host_folder_open(base.text, &error), inside = create("f", 0644, "");
    const uint32_t by_file = FOLDER_BY_FILE | READ_WRITE | FOLDER_SET_MODE;
    assert_int_equal(CALL({FOLDER_OPEN, .flags = by_file}, .file = outside), HOST_ESTALE);
    assert_int_equal(CALL({FOLDER_LINK, .flags = by_file}, .name = "g", .file = outside),
                     HOST_ESTALE);
    assert_int_equal(CALL({FOLDER_CREATE, .flags = by_file}, .name = "g", .file = above),
                     HOST_ESTALE);
    assert_int_equal(CALL({FOLDER_CHANGE, .flags = by_file}, .file = above), HOST_ESTALE);
    assert_int_equal(CALL({FOLDER_STATUS, .flags = by_file}, .file = share), UV_EBADF);
    assert_int_equal(CALL({FOLDER_OPEN, .flags = by_file}, .file = inside), 0);
    file_close(opened);
    file_close(inside);
    file_close(above);
    file_close(outside);
}

static void a_read_only_share_hands_out_no_right_to_write(void **state)
{
    (void)state;
    file_close(create("f", 0644, "text"));
    assert_true(host_folder_proxy(share, true, false, uv_os_getpid(), &error));
    assert_int_equal(CALL({FOLDER_OPEN, .flags = READ_WRITE}, .path = "f"), UV_EROFS);
    for (int pins = 0; pins < 2; pins++) {
        assert_int_equal(pins ? CALL({.verb = FOLDER_PIN}, .name = "f")
                              : CALL({FOLDER_OPEN, .flags = FOLDER_READ}, .path = "f"),
                         0);
        static const ACCESS_MASK rights[] = {FILE_WRITE_DATA,       FILE_APPEND_DATA, FILE_WRITE_EA,
                                             FILE_WRITE_ATTRIBUTES, DELETE,           WRITE_DAC};
        for (size_t i = 0; i < ARRAYSIZE(rights); i++)
            assert_false(nt_has_access(uv_get_osfhandle(opened), rights[i]));
        assert_int_equal(host_file_sync(opened, false), 0);
        file_close(opened);
    }
}

static void a_folder_that_takes_the_shares_path_is_served(void **state)
{
    (void)state;
    assert_int_equal(CALL({.verb = FOLDER_ROOT}), 0);
    struct host_file_id old = answers[0].id;
    assert_true(file_rename(root.text, path_join(base.text, "old").text, &error));
    assert_true(folder_create(path_join(root.text, "new").text, &error));
    assert_int_equal(CALL({.verb = FOLDER_ROOT}), 0);
    assert_string_equal(listing(), "new/");
    assert_int_equal(CALL({FOLDER_STATUS, .id = old}), HOST_ESTALE);
}

/* Opens the proxy of `share`, and the token of its thread. */
static HANDLE proxy_find(HANDLE *token)
{
    HANDLE processes = CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS | TH32CS_SNAPTHREAD, 0);
    PROCESSENTRY32 process = {.dwSize = sizeof process};
    THREADENTRY32 thread = {.dwSize = sizeof thread};
    for (BOOL more = Process32First(processes, &process); more;
         more = Process32Next(processes, &process)) {
        for (BOOL again = Thread32First(processes, &thread);
             again && process.th32ParentProcessID == GetCurrentProcessId();
             again = Thread32Next(processes, &thread))
            if (thread.th32OwnerProcessID == process.th32ProcessID &&
                OpenThreadToken(OpenThread(THREAD_QUERY_INFORMATION, FALSE, thread.th32ThreadID),
                                TOKEN_QUERY, TRUE, token))
                return OpenProcess(SYNCHRONIZE, FALSE, process.th32ProcessID);
    }
    return NULL;
}

static bool token_is_in(HANDLE token, const char *group)
{
    BOOL is_in;
    assert_true(CheckTokenMembership(token, sid_parse(group), &is_in));
    return is_in;
}

/* The last, as the guard stays. The caller is told from this process by a group that it lacks. */
static void the_proxy_acts_as_the_caller_until_its_connection_ends(void **state)
{
    (void)state;
    HANDLE own, marked, caller, token = NULL;
    assert_true(OpenProcessToken(GetCurrentProcess(), TOKEN_ALL_ACCESS, &own));
    assert_true(CreateRestrictedToken(own, 0, 1, &(SID_AND_ATTRIBUTES){sid_parse("IU"), 0}, 0, NULL,
                                      0, NULL, &marked));
    assert_true(DuplicateTokenEx(marked, TOKEN_QUERY | TOKEN_IMPERSONATE | TOKEN_DUPLICATE, NULL,
                                 SecurityImpersonation, TokenImpersonation, &caller));
    assert_true(token_is_in(NULL, "IU") && token_is_in(caller, "BA"));
    assert_true(identity_guard(path_join(base.text, "state").text, &error));
    uv_file callers = host_folder_open(root.text, &error);
    assert_true(host_folder_proxy(share, false, false, uv_os_getpid(), &error));
    assert_null(proxy_find(&token));
    assert_int_equal(make("by the service", HOST_TYPE_FILE | 0644, NULL), 0);

    host_identity_assume(caller);
    assert_true(host_folder_proxy(callers, false, false, uv_os_getpid(), &error));
    HANDLE proxy = proxy_find(&token);
    assert_non_null(proxy);
    assert_true(token_is_in(token, "AU") && !token_is_in(token, "IU") && !token_is_in(token, "BA"));
    file_close(callers);
    assert_int_equal(WaitForSingleObject(proxy, INFINITE), WAIT_OBJECT_0);
}

#define TEST(test, setup)                                                                          \
    {                                                                                              \
#test " " #setup, test, setup, share_drop, NULL                                            \
    }

int main(int count, char **arguments)
{
    if (count == 2 && strcmp(arguments[1], HOST_FILE_PROXY_ROLE) == 0)
        return host_file_proxy_main();
    const struct CMUnitTest tests[] = {
        TEST(any_bytes_make_a_name, on_wine),
        TEST(no_path_leaves_the_share, by_proxy),
        TEST(a_call_fails_rather_than_act_on_another_file, on_wine),
        TEST(open_and_read_only_files_can_be_removed_and_replaced, on_wine),
        TEST(a_folder_replaces_only_an_empty_folder, on_wine),
        TEST(posix_removal_is_tried_first, on_ntfs),
        TEST(a_file_without_a_name_can_get_one, by_proxy),
        TEST(links_fifos_and_sockets_are_made_without_privileges, by_proxy),
        TEST(links_fifos_and_sockets_are_made_without_privileges, on_ntfs),
        TEST(the_links_of_windows_are_read_and_never_entered, on_ntfs),
        TEST(modes_and_owners_are_kept_as_wsl_keeps_them, on_ntfs),
        TEST(without_notes_files_are_executable_and_may_be_read_only, on_wine),
        TEST(attributes_keep_their_case_and_may_be_empty, on_ntfs),
        TEST(holes_are_punched_and_found, on_ntfs),
        TEST(appends_go_to_the_end_whoever_moved_it, by_proxy),
        TEST(whole_locks_meet_the_hosts_and_leave_the_data_free, on_wine),
        TEST(ranges_are_split_and_kept_after_a_refusal, on_wine),
        TEST(a_file_from_outside_the_share_gains_no_rights, by_proxy),
        TEST(a_read_only_share_hands_out_no_right_to_write, on_wine),
        TEST(a_folder_that_takes_the_shares_path_is_served, by_proxy),
        TEST(the_proxy_acts_as_the_caller_until_its_connection_ends, on_wine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
