/* Each case confines a child process as a worker is, and has it try things on files, sockets and
 * processes of the test's own. Each try is first shown to work without confinement. */
#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "host/channel.h"
#include "host/confine.h"
#include "host/files.h"
#include "host/folder.h"
#include "host/ring.h"

enum profile { FREE, OFFLINE, ONLINE, GPU };
enum { WORKED, REFUSED, NO_LANDLOCK };

struct scene {
    struct path folder, secret, socket, cache, log;
    struct host_listener *listener;
    pid_t parent;
};

typedef bool attempt(const struct scene *scene);

static int scene_open(void **state)
{
    struct scene *scene = *state = calloc(1, sizeof *scene);
    struct error error;
    scene->folder = path_of("/tmp/berth-confine-XXXXXX");
    assert_non_null(mkdtemp(scene->folder.text));
    scene->secret = path_join(scene->folder.text, "secret");
    scene->socket = path_join(scene->folder.text, "socket");
    scene->cache = path_join(scene->folder.text, "cache");
    scene->log = path_join(scene->folder.text, "log");
    scene->listener = host_channel_listen(scene->socket.text, &error);
    scene->parent = getpid();
    return !scene->listener;
}

static int scene_close(void **state)
{
    struct scene *scene = *state;
    host_channel_unlisten(scene->listener);
    file_remove(scene->folder.text, &(struct error){0});
    free(scene);
    return 0;
}

static bool works(const struct scene *scene, enum profile profile, attempt *try)
{
    struct error error;
    assert_true(file_replace(scene->secret.text, "secret", 6, &error));
    pid_t child = fork();
    if (child == 0) {
        dup2(open(scene->log.text, O_WRONLY | O_CREAT | O_TRUNC, 0600), STDERR_FILENO);
        unsigned measures = 0;
        struct host_needs needs = {profile == GPU, profile != OFFLINE, .rings = 1};
        if (profile != FREE &&
            !(host_confine_files(needs.gpu ? scene->cache.text : NULL, &measures, &error) &&
              host_confine_calls(&needs, &measures, &error)))
            abort();
        bool lacks = profile != FREE && !(measures & HOST_CONFINED_FILES);
        syscall(SYS_exit_group, lacks ? NO_LANDLOCK : try(scene) ? WORKED : REFUSED);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    if (WEXITSTATUS(status) == NO_LANDLOCK) {
        print_message("this kernel has no Landlock\n");
        skip();
    }
    return WEXITSTATUS(status) == WORKED;
}

#define ATTEMPT(name, condition)                                                                   \
    static bool name(const struct scene *scene)                                                    \
    {                                                                                              \
        (void)scene;                                                                               \
        return condition;                                                                          \
    }

static bool has_mode(const char *path, unsigned mode)
{
    struct stat status;
    return stat(path, &status) == 0 && (status.st_mode & ALLPERMS) == mode;
}

static bool child_starts(void)
{
    long child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0)
        syscall(SYS_exit_group, 0);
    return child > 0;
}

static bool memory_is_read(pid_t process)
{
    static char byte;
    struct iovec place = {&byte, 1};
    return process_vm_readv(process, &place, 1, &place, 1, 0) == 1;
}

ATTEMPT(reads, open(scene->secret.text, O_RDONLY) >= 0)
ATTEMPT(writes, open(scene->secret.text, O_WRONLY) >= 0)
ATTEMPT(lists, open(scene->folder.text, O_RDONLY | O_DIRECTORY) >= 0)
ATTEMPT(creates, open(path_join(scene->folder.text, "new").text, O_WRONLY | O_CREAT, 0600) >= 0)
ATTEMPT(removes, unlink(scene->secret.text) == 0)
ATTEMPT(truncates, truncate(scene->secret.text, 0) == 0)
ATTEMPT(changes_mode, chmod(scene->secret.text, 0666) == 0)
ATTEMPT(changes_open_mode, fchmod(STDERR_FILENO, 0640) == 0 && has_mode(scene->log.text, 0640) &&
                               fchmod(STDERR_FILENO, 0600) == 0)
ATTEMPT(connects, host_channel_connect(scene->socket.text, &(struct error){0}) >= 0)
ATTEMPT(signals, kill(scene->parent, 0) == 0 || tgkill(scene->parent, scene->parent, 0) == 0)
ATTEMPT(owns_signals, fcntl(STDERR_FILENO, F_SETOWN, scene->parent) == 0)
ATTEMPT(reads_memory, memory_is_read(getpid()))
ATTEMPT(forks, child_starts())
ATTEMPT(executes, execl("/bin/true", "true", NULL) == 0)

static void no_worker_reaches_other_files_or_processes(void **state)
{
    attempt *const attempts[] = {reads,     writes,       lists,        creates,           removes,
                                 truncates, changes_mode, connects,     changes_open_mode, signals,
                                 forks,     executes,     owns_signals, reads_memory};
    for (size_t i = 0; i < sizeof attempts / sizeof *attempts; i++) {
        for (enum profile profile = FREE; profile <= GPU; profile++) {
            if (works(*state, profile, attempts[i]) != (profile == FREE))
                fail_msg("attempt %zu under profile %d", i, profile);
        }
    }
}

ATTEMPT(opens_socket, socket(AF_INET, SOCK_STREAM, 0) >= 0)
ATTEMPT(lists_devices, open("/dev", O_RDONLY | O_DIRECTORY) >= 0)
ATTEMPT(caches, open(path_join(scene->cache.text, "shader").text, O_WRONLY | O_CREAT, 0600) >= 0)
ATTEMPT(reads_own_pages, open("/proc/self/pagemap", O_RDONLY) >= 0)

static void the_network_and_the_gpu_are_for_those_that_have_them(void **state)
{
    assert_true(works(*state, ONLINE, opens_socket));
    assert_false(works(*state, OFFLINE, opens_socket));
    assert_true(works(*state, GPU, lists_devices));
    assert_false(works(*state, ONLINE, lists_devices));
    assert_true(works(*state, GPU, caches));
    assert_false(works(*state, ONLINE, caches));
    assert_true(works(*state, OFFLINE, reads_own_pages));
}

ATTEMPT(sets_up_ring, syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0}) >= 0)

static bool gets_one_ring(const struct scene *scene)
{
    (void)scene;
    return host_ring_create(uv_default_loop(), NULL, NULL) &&
           !host_ring_create(uv_default_loop(), NULL, NULL);
}

static void only_restricted_rings_can_be_had(void **state)
{
    if (!works(*state, FREE, sets_up_ring)) {
        print_message("this host forbids io_uring\n");
        skip();
    }
    assert_false(works(*state, ONLINE, sets_up_ring));
    assert_false(works(*state, GPU, sets_up_ring));
    assert_true(works(*state, ONLINE, gets_one_ring));
}

static void a_refused_call_is_named(void **state)
{
    const struct scene *scene = *state;
    assert_false(works(scene, ONLINE, truncates));
    char *log = file_load(scene->log.text, 4096, &(size_t){0}, &(struct error){0});
    assert_non_null(strstr(log, "refused the system call truncate("));
    free(log);
}

static int proxy_call(uv_file proxy, struct folder_call call)
{
    struct host_status answer[2];
    call.answer = answer;
    call.answer_size = sizeof answer;
    int result = host_folder_call(proxy, &call);
    file_close(call.opened);
    return result < 0 ? result : 0;
}

#define CALL(proxy, ...) proxy_call(proxy, (struct folder_call){__VA_ARGS__})

static void a_file_proxy_keeps_to_its_folder_and_its_terms(void **state)
{
    const struct scene *scene = *state;
    struct error error;
    assert_true(folder_create(scene->cache.text, &error));
    uv_file proxies[2];
    for (unsigned read_only = 0; read_only < 2; read_only++) {
        proxies[read_only] = host_folder_open(scene->cache.text, &error);
        assert_true(host_folder_proxy(proxies[read_only], read_only, false, getpid(), &error));
    }
    uv_file writable = proxies[0], fixed = proxies[1];
    const struct folder_request reading = {FOLDER_OPEN, .flags = FOLDER_READ};
    struct folder_request changing = {FOLDER_CHANGE, FOLDER_SET_MODE, .mode = S_ISUID | 0777};
    assert_int_equal(CALL(writable, {FOLDER_MAKE, .mode = S_IFREG}, ".", .name = "file"), 0);
    assert_int_equal(CALL(writable, changing, .path = "file"), 0);
    assert_true(has_mode(path_join(scene->cache.text, "file").text, 0777));
    assert_int_equal(CALL(writable, {FOLDER_MAKE, .mode = S_IFCHR}, ".", .name = "node"), UV_EPERM);
    assert_int_equal(
        CALL(writable, {FOLDER_MAKE, .mode = S_IFLNK}, ".", .name = "up", .data = "..", 3), 0);
    const char *const outside[] = {"..", "../secret", "up/secret", scene->secret.text};
    for (size_t i = 0; i < sizeof outside / sizeof *outside; i++) {
        assert_true(CALL(writable, reading, .path = outside[i]) < 0);
        assert_true(CALL(writable, changing, .path = outside[i]) < 0);
        assert_true(CALL(writable, {.verb = FOLDER_PIN}, ".", .name = outside[i]) < 0);
    }
    assert_int_equal(CALL(fixed, reading, .path = "file"), 0);
    assert_int_equal(CALL(fixed, {FOLDER_OPEN, .flags = FOLDER_TRUNCATE}, .path = "file"),
                     UV_EROFS);
    assert_int_equal(CALL(fixed, changing, .path = "file"), UV_EROFS);
    assert_int_equal(CALL(fixed, {.verb = FOLDER_REMOVE}, ".", .name = "file"), UV_EROFS);

    /* Even a confined worker can open any file with O_PATH. */
    changing.flags |= FOLDER_BY_FILE;
    uv_file own = open(path_join(scene->cache.text, "file").text, O_PATH);
    uv_file other = open(scene->secret.text, O_PATH);
    assert_int_equal(CALL(writable, changing, .file = own), 0);
    assert_int_equal(CALL(writable, changing, .file = other), HOST_ESTALE);
    assert_false(has_mode(scene->secret.text, 0777));
    close(own);
    close(other);
    close(writable);
    close(fixed);
}

int main(int count, char **arguments)
{
    if (count == 2 && strcmp(arguments[1], HOST_FILE_PROXY_ROLE) == 0)
        _exit(host_file_proxy_main());
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_worker_reaches_other_files_or_processes),
        cmocka_unit_test(the_network_and_the_gpu_are_for_those_that_have_them),
        cmocka_unit_test(only_restricted_rings_can_be_had),
        cmocka_unit_test(a_refused_call_is_named),
        cmocka_unit_test(a_file_proxy_keeps_to_its_folder_and_its_terms),
    };
    return cmocka_run_group_tests(tests, scene_open, scene_close);
}
