/* host/windows, where the system tests cannot reach: other users, locks and odd paths. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "host/disk.h"
#include "host/files.h"
#include "host/identity.h"
#include "host/lock.h"
#include "host/native_path.h"
#include "host/process.h"
#include "host/shared_file.h"
#include "host/windows/installed.h"
#include "tests/windows/folder.h"

#define A_GROUP "AU" /* any that this process is in, to stand for Berth Users */
#define OTHER_GROUP "S-1-5-21-1-2-3-4"

static struct error error;

static HANDLE token_without_admin(SECURITY_IMPERSONATION_LEVEL level)
{
    HANDLE own, weakened, result;
    assert_true(OpenProcessToken(GetCurrentProcess(), TOKEN_ALL_ACCESS, &own));
    assert_true(CreateRestrictedToken(own, 0, 1, &(SID_AND_ATTRIBUTES){sid_parse("BA"), 0}, 0, NULL,
                                      0, NULL, &weakened));
    assert_true(DuplicateToken(weakened, level, &result));
    return result;
}

static void paths_have_roots_of_three_kinds(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"C:\\a\\b.img", "C:\\a", "b.img"},
        {"c:/a", "c:/", "a"},
        {"C:/", "C:/", ""},
        {"\\\\host\\share\\a", "\\\\host\\share\\", "a"},
        {"//host/share", "//host/share", ""},
    };
    for (size_t i = 0; i < ARRAYSIZE(cases); i++) {
        assert_true(path_is_absolute(cases[i][0]));
        assert_string_equal(path_parent(cases[i][0]).text, cases[i][1]);
        assert_string_equal(path_leaf(cases[i][0]), cases[i][2]);
    }
    assert_false(path_is_absolute("C:a") || path_is_absolute("a\\b") || path_is_absolute("vm:/a"));
    assert_string_equal(path_absolute("C:\\a\\..\\ü\\.\\b").text, "C:/ü/b");
    assert_string_equal(path_absolute("\\\\?\\C:\\a").text, "C:/a");
    assert_string_equal(path_absolute("\\\\?\\UNC\\host\\share\\a").text, "//host/share/a");
}

static void long_paths_get_the_prefix(void **state)
{
    (void)state;
    char name[251] = "";
    memset(name, 'n', sizeof name - 1);
    assert_memory_equal(host_path_enter(path_join("C:/a/../b", name).text).text, "\\\\?\\C:\\b\\n",
                        10);
    assert_memory_equal(host_path_enter(path_join("//host/share", name).text).text,
                        "\\\\?\\UNC\\host\\share\\n", 20);
}

static void only_members_and_administrators_get_a_token(void **state)
{
    (void)state;
    struct host_client client;
    HANDLE user = token_without_admin(SecurityImpersonation);
    assert_true(local_client_authorize(user, A_GROUP, &client, &error));
    assert_false(client.is_admin);
    assert_non_null(strstr(client.name, token_user(NULL).text));
    assert_false(local_client_authorize(user, OTHER_GROUP, &client, &error));
    assert_false(local_client_authorize(user, "", &client, &error));
    assert_int_equal(error.code, ERR_FORBIDDEN);
    /* Its files could not be opened in its name. */
    assert_false(local_client_authorize(token_without_admin(SecurityIdentification), A_GROUP,
                                        &client, &error));
}

/* Wine does not apply a pipe's rules to its clients, so they are put to the access check itself. */
static bool user_may(DWORD access, const char *group)
{
    SECURITY_DESCRIPTOR rules;
    PACL list;
    BOOL is_present, is_default, is_allowed;
    GENERIC_MAPPING mapping = {FILE_GENERIC_READ, FILE_GENERIC_WRITE, FILE_GENERIC_EXECUTE,
                               FILE_ALL_ACCESS};
    assert_true(GetSecurityDescriptorDacl(service_pipe_security(SERVICE_SID, group), &is_present,
                                          &list, &is_default) &&
                InitializeSecurityDescriptor(&rules, SECURITY_DESCRIPTOR_REVISION) &&
                SetSecurityDescriptorOwner(&rules, sid_parse(SERVICE_SID), FALSE) &&
                SetSecurityDescriptorGroup(&rules, sid_parse(SERVICE_SID), FALSE) &&
                SetSecurityDescriptorDacl(&rules, TRUE, list, FALSE));
    assert_true(AccessCheck(&rules, token_without_admin(SecurityImpersonation), access, &mapping,
                            &(PRIVILEGE_SET){0}, &(DWORD){sizeof(PRIVILEGE_SET)}, &(DWORD){0},
                            &is_allowed));
    return is_allowed;
}

static void the_pipe_lets_members_call_but_not_serve(void **state)
{
    (void)state;
    assert_true(user_may(PIPE_CLIENT_ACCESS, A_GROUP));
    assert_false(user_may(FILE_CREATE_PIPE_INSTANCE, A_GROUP));
    assert_false(user_may(FILE_READ_DATA, OTHER_GROUP) || user_may(FILE_READ_DATA, ""));
}

static uv_file file_in(void **state, const char *name, int flags)
{
    uv_file file = file_open(path_join(*state, name).text, flags | UV_FS_O_CREAT, &error);
    assert_true(file >= 0);
    return file;
}

static void locks_keep_out_lockers_but_no_reader(void **state)
{
    uv_file first = file_in(state, "a", UV_FS_O_RDWR), second = file_in(state, "a", UV_FS_O_RDWR);
    assert_int_equal(host_disk_prepare(first, true), 0);
    assert_true(host_file_lock(first, true));
    assert_false(host_file_lock(second, false) || host_file_lock(second, true));
    assert_int_equal(file_write(second, "a", 1), 0);
    file_close(first);
    first = file_in(state, "a", UV_FS_O_RDWR);
    assert_true(host_file_lock(second, false));
    assert_false(host_file_lock(first, true));
    assert_true(host_file_lock(first, false));
    file_close(first);
    file_close(second);
}

static void a_disk_without_cache_is_unbuffered(void **state)
{
    uv_file file = file_in(state, "a", UV_FS_O_RDWR);
    _Alignas(4096) static char written[8192] = "first", read[8192];
    uv_buf_t out[] = {uv_buf_init(written + 4096, 4096), uv_buf_init(written, 4096)};
    uv_buf_t in = uv_buf_init(read, sizeof read);
    assert_int_equal(host_disk_prepare(file, false), 0);
    assert_int_equal(host_disk_alignment(file).offset, 1);
    assert_int_equal(host_disk_prepare(file, true), 0);
    assert_in_range(host_disk_alignment(file).offset, 512, 4096);
    assert_int_equal(host_disk_transfer(file, true, out, 2, 4096), 8192);
    assert_int_equal(host_disk_transfer(file, false, &in, 1, 8192), 4096);
    assert_string_equal(read, "first");
    assert_int_equal(host_disk_transfer(file, false, &in, 1, 12288), 0);
    file_close(file);
}

/* libuv's pointer to a call of Windows 11 that Wine lacks. */
extern BOOL(WINAPI *pGetFileInformationByName)(const WCHAR *, int, void *, ULONG);

/* Answers with Microsoft's FILE_STAT_BASIC_INFORMATION. */
static BOOL WINAPI facts_by_name(const WCHAR *name, int class, void *answer, ULONG size)
{
    (void)class;
    BY_HANDLE_FILE_INFORMATION found;
    HANDLE file = CreateFileW(name, 0, SHARE_ALL, NULL, OPEN_EXISTING, 0, NULL);
    assert_true(GetFileInformationByHandle(file, &found));
    CloseHandle(file);
    uint64_t id = (uint64_t)found.nFileIndexHigh << 32 | found.nFileIndexLow;
    struct {
        uint64_t id, times[4], sizes[2];
        uint32_t attributes, reparse_tag, links, device_type, characteristics, reserved;
        uint64_t volume, long_id[2];
    } facts = {id, .links = 1, .volume = found.dwVolumeSerialNumber, .long_id = {id}};
    assert_int_equal(size, sizeof facts);
    memcpy(answer, &facts, size);
    return TRUE;
}

static void a_file_has_one_identity_by_name_and_by_handle(void **state)
{
    uv_file file = file_in(state, "a", UV_FS_O_RDWR);
    uv_stat_t named;
    uv_fs_t open;
    pGetFileInformationByName = facts_by_name;
    assert_true(file_stat(path_join(*state, "a").text, &named, &error));
    pGetFileInformationByName = NULL;
    assert_int_equal(uv_fs_fstat(NULL, &open, file, NULL), 0);
    assert_int_equal(named.st_dev, open.statbuf.st_dev);
    assert_int_equal(named.st_ino, open.statbuf.st_ino);
    file_close(file);
}

static void a_full_share_leaves_descriptors_for_the_worker(void **state)
{
    enum { OWN_FILES = 256 };
    unsigned count = host_shared_files_max() + OWN_FILES;
    uv_file *files = calloc(count, sizeof *files);
    for (unsigned i = 0; i < count; i++)
        files[i] = file_in(state, "a", UV_FS_O_RDONLY);
    while (count)
        file_close(files[--count]);
    free(files);
}

static void barrier_reach(uv_work_t *work)
{
    uv_barrier_wait(work->data);
}

/* With fewer threads it never ends. */
static void sixteen_disk_requests_may_block_at_once(void **state)
{
    (void)state;
    uv_work_t works[16];
    uv_barrier_t barrier;
    uv_barrier_init(&barrier, ARRAYSIZE(works));
    host_process_size_pool();
    for (size_t i = 0; i < ARRAYSIZE(works); i++) {
        works[i].data = &barrier;
        assert_int_equal(uv_queue_work(uv_default_loop(), &works[i], barrier_reach, NULL), 0);
    }
    assert_int_equal(uv_run(uv_default_loop(), UV_RUN_DEFAULT), 0);
    uv_barrier_destroy(&barrier);
}

static DWORD id_of(HANDLE token)
{
    TOKEN_STATISTICS facts;
    assert_true(GetTokenInformation(token, TokenStatistics, &facts, sizeof facts, &(DWORD){0}));
    return facts.TokenId.LowPart;
}

/* The token under which the path is opened; 0 for the process's own. */
static DWORD opener_of(const char *folder, const char *name)
{
    HANDLE token;
    host_path_enter(path_join(folder, name).text);
    DWORD id = OpenThreadToken(GetCurrentThread(), TOKEN_QUERY, TRUE, &token) ? id_of(token) : 0;
    host_path_leave();
    assert_false(OpenThreadToken(GetCurrentThread(), TOKEN_QUERY, TRUE, &token));
    return id;
}

/* The last, as the guard stays. */
static void all_but_the_state_folder_is_opened_as_the_caller(void **state)
{
    HANDLE caller = token_without_admin(SecurityImpersonation);
    assert_true(identity_guard(path_join(*state, "state").text, &error));
    DWORD nobody = opener_of(*state, "disk");
    assert_int_not_equal(nobody, 0);
    host_identity_assume(caller);
    static const char *const foreign[] = {"disk", "state2/a", "state/../a", "state\\..\\a",
                                          "STATE/a"};
    for (size_t i = 0; i < ARRAYSIZE(foreign); i++) {
        assert_int_equal(opener_of(*state, foreign[i]), id_of(caller));
        assert_true(host_identity_check_path(path_join(*state, foreign[i]).text, &error));
    }
    static const char *const own[] = {"state", "state/", "state./a", "a/../state\\vms"};
    for (size_t i = 0; i < ARRAYSIZE(own); i++) {
        assert_int_equal(opener_of(*state, own[i]), 0);
        assert_false(host_identity_check_path(path_join(*state, own[i]).text, &error));
    }
    assert_int_not_equal(nobody, id_of(caller));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_have_roots_of_three_kinds),
        cmocka_unit_test(long_paths_get_the_prefix),
        cmocka_unit_test(only_members_and_administrators_get_a_token),
        cmocka_unit_test(the_pipe_lets_members_call_but_not_serve),
        IN_A_FOLDER(locks_keep_out_lockers_but_no_reader),
        IN_A_FOLDER(a_disk_without_cache_is_unbuffered),
        IN_A_FOLDER(a_file_has_one_identity_by_name_and_by_handle),
        IN_A_FOLDER(a_full_share_leaves_descriptors_for_the_worker),
        cmocka_unit_test(sixteen_disk_requests_may_block_at_once),
        IN_A_FOLDER(all_but_the_state_folder_is_opened_as_the_caller),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
