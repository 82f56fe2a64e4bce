/* What a guest says to the host's services: the agent's frames, or requests to shared folders.
 * Nothing outside the writable share may change, and nothing from outside the shares may be read.
 */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/streams/agent_client.h"
#include "devices/fs/fuse.h"
#include "devices/fs/server.h"
#include "host/files.h"
#include "host/folder.h"
#include "tests/fuzz/support/input.h"
#include "tests/unit/support/fake_board.h"

enum { REPLY_AT = 0x1000, REPLY_SIZE = 0x2000, MAX_REQUESTS = 64, RESTORE = 255 };

#define SECRET "not for the guest"

static struct input whole_input; /* the fuzzer learns the secret from the comparison */
static struct fs_share shares[2];

static void agent_try(struct input input)
{
    static struct agent_client client;
    struct error complaint = {0}, error;
    uv_os_sock_t ends[2];

    require(uv_socketpair(SOCK_STREAM, 0, ends, 0, 0) == 0 &&
                write(ends[1], input.bytes, input.size) >= 0 && shutdown(ends[1], SHUT_WR) == 0,
            "no socket pair");
    client = (struct agent_client){ends[0], agent_keep_complaint, .context = &complaint};
    if (agent_write(&client, "input", 5, &error) && agent_finish(&client, &error))
        require(client.exit_code <= 255 && client.signal < 128, "an impossible exit");
    close(ends[0]);
    close(ends[1]);
}

static struct path at(const char *name)
{
    return path_join(scratch_folder(), name);
}

static void folders_make(void)
{
    struct error error;

    require(folder_create(at("ro").text, &error) &&
                file_replace(at("secret").text, SECRET, sizeof SECRET, &error) &&
                file_replace(at("ro/file").text, "fixed", 5, &error) &&
                symlink("../secret", at("ro/link").text) == 0,
            "cannot make the shares");
    shares[1] = (struct fs_share){2, host_folder_open(at("ro").text, &error), true};
}

/* The server has made everything in it, but perhaps with no permissions. */
static void writable_share_renew(void)
{
    struct error error;

    if (shares[0].id) {
        close(shares[0].folder);
        if (!file_remove(at("rw").text, &error))
            require(rename(at("rw").text, mkdtemp(at("stuck-XXXXXX").text)) == 0, error.message);
    }
    require(folder_create(at("rw").text, &error), error.message);
    shares[0] = (struct fs_share){1, host_folder_open(at("rw").text, &error), false};
}

static uint64_t fingerprint(void)
{
    static const char *const names[] = {"secret", "ro", "ro/file", "ro/link"};
    uint64_t sum = 0;

    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        struct stat status = {0};
        lstat(at(names[i]).text, &status);
        sum = sum * 31 + status.st_ctim.tv_nsec + status.st_size + status.st_mode + status.st_nlink;
    }
    return sum;
}

static void server_fields(void *server, struct state *state)
{
    fs_server_state(server, state);
}

static struct fs_server *server_create(struct board *board)
{
    struct fs_server *server = fs_server_create(board);
    fs_server_set_shares(server, shares, 2);
    return server;
}

/* NULL if a damaged state was refused. */
static struct fs_server *server_restore(struct fs_server *server, struct board *board,
                                        struct input damage)
{
    struct error error;
    size_t size;
    uint8_t *state = state_save(server_fields, server, &size, &error);

    require(state, error.message);
    state = state_damage(state, &size, damage);
    fs_server_destroy(server);
    server = server_create(board);
    bool loaded = state_load(server_fields, server, state, size, &error);
    free(state);
    require(loaded || damage.size, error.message);
    if (!loaded)
        fs_server_destroy(server);
    return loaded ? server : NULL;
}

static void request_serve(struct fs_server *server, struct board *board, uint32_t operation,
                          struct input *input)
{
    struct fuse_request_header header = {.operation = operation, .node = input_number(input, 1)};
    header.user = header.process = header.node >> 6;
    header.node %= 64;
    struct input body = input_piece(input, 1);
    struct dma_list request = {0}, reply = {0};

    header.size = sizeof header + body.size;
    board_ram_write(board, 0, &header, sizeof header);
    board_ram_write(board, sizeof header, body.bytes, body.size);
    dma_list_add(&request, board, 0, header.size);
    dma_list_add(&reply, board, REPLY_AT, operation & 64 ? 20 : REPLY_SIZE);
    ((struct fuse_request_header *)board_ram(board, 0, 1))->operation %= 64;
    uint32_t size;
    if (!fs_server_serve(server, &request, &reply, fs_request_is_brief(&request, &reply), &size))
        fs_server_serve(server, &request, &reply, false, &size);
    if (operation & 128) {
        for (struct fs_check check = {0}; fs_server_check_caches(server, &check);)
            fs_server_do_chores(server);
    }
    require(size <= reply.size, "a reply is larger than its room");
    require(!memmem(board_ram(board, REPLY_AT, 1), size, SECRET, strlen(SECRET)) ||
                memmem(whole_input.bytes, whole_input.size, SECRET, 8),
            "the guest read a file outside its shares");
    dma_list_free(&request);
    dma_list_free(&reply);
}

static void shares_try(struct input input)
{
    struct board *board = fake_board_create(REPLY_AT + REPLY_SIZE);

    if (!shares[1].id)
        folders_make();
    writable_share_renew();
    uint64_t before = fingerprint();
    struct fs_server *server = server_create(board);
    for (unsigned i = 0; server && input.size && i < MAX_REQUESTS; i++) {
        uint32_t operation = input_number(&input, 1);
        if (operation == RESTORE)
            server = server_restore(server, board, input_piece(&input, 1));
        else
            request_serve(server, board, operation, &input);
    }
    if (server)
        fs_server_destroy(server);
    require(fingerprint() == before, "the guest changed a file outside its writable share");
    fake_board_destroy(board);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct input input = whole_input = (struct input){bytes, size};

    if (input_number(&input, 1))
        run_unprivileged(shares_try, input);
    else
        agent_try(input);
    return 0;
}
